//! The conformance suite, on each of the five backends and each way to reach them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use huey_storage::{Storage, conformance_tests, open};
use huey_test_support::servers::{shared_postgres, shared_redis};
use huey_test_support::topologies::{shared_cluster, shared_sentinel};
use tempfile::TempDir;

mod memory {
    use super::*;

    static INSTANCES: Mutex<BTreeMap<String, Arc<dyn Storage>>> = Mutex::new(BTreeMap::new());

    conformance_tests!(|instance| {
        let fresh = open("memory://", instance).unwrap();
        INSTANCES.lock().unwrap().entry(instance.into()).or_insert(fresh).clone()
    });
}

/// Returns a URL in a directory that lasts as long as the test. The instances `NAME` and `NAME-2`
/// share a URL, so that the case about two instances has both in one database.
fn on_disk(scheme: &str, instance: &str) -> String {
    static PATHS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());
    thread_local!(static DIRECTORY: TempDir = TempDir::new().unwrap());
    let name = instance.trim_end_matches("-2");
    let mut paths = PATHS.lock().unwrap();
    let path = || DIRECTORY.with(|directory| format!("{}/{name}", directory.path().display()));
    format!("{scheme}://{}", paths.entry(name.into()).or_insert_with(path))
}

mod file {
    use super::*;

    conformance_tests!(|instance| open(&on_disk("file", instance), instance).unwrap());
}

mod sqlite {
    use super::*;

    conformance_tests!(|instance| open(&on_disk("sqlite", instance), instance).unwrap());
}

mod redis {
    use super::*;

    conformance_tests!(
        #[ignore = "needs redis-server; scripts/test runs it"]
        |instance| open(shared_redis(), instance).unwrap()
    );
}

mod postgres {
    use super::*;

    conformance_tests!(
        #[ignore = "needs PostgreSQL; scripts/test runs it"]
        |instance| open(shared_postgres(), instance).unwrap()
    );
}

mod redis_sentinel {
    use super::*;

    conformance_tests!(
        #[ignore = "needs redis-server; scripts/test runs it"]
        |instance| open(&shared_sentinel(), instance).unwrap()
    );
}

mod redis_cluster {
    use super::*;

    conformance_tests!(
        #[ignore = "needs redis-server; scripts/test runs it"]
        |instance| open(&shared_cluster(), instance).unwrap()
    );
}

mod redis_format_1 {
    use super::*;

    conformance_tests!(
        #[ignore = "needs redis-server; scripts/test runs it"]
        |instance| {
            let mut redis = ::redis::Client::open(shared_redis()).unwrap();
            let format = format!("huey:{{{instance}}}:format");
            ::redis::cmd("SET").arg(format).arg(1).exec(&mut redis).unwrap();
            open(shared_redis(), instance).unwrap()
        }
    );
}

mod postgres_format_1 {
    use super::*;

    conformance_tests!(
        #[ignore = "needs PostgreSQL and a build of the release; scripts/test runs it"]
        |instance| open(crate::release::shared_postgres(), instance).unwrap()
    );
}
