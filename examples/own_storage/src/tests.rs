use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use huey::{Huey, task};
use huey_consumer::Consumer;

use crate::Maps;

/// The suite opens a name several times, and must find the same data.
fn open(instance: &str) -> Arc<Maps> {
    static OPEN: Mutex<BTreeMap<String, Arc<Maps>>> = Mutex::new(BTreeMap::new());
    OPEN.lock().unwrap().entry(instance.into()).or_default().clone()
}

huey_storage::conformance_tests!(|instance| open(instance));

#[task]
fn add(a: i64, b: i64) -> i64 {
    a + b
}

#[test]
fn a_consumer_runs_a_pipeline_on_it() -> Result<(), Box<dyn std::error::Error>> {
    let huey = Huey::builder("my-app").custom_storage(Arc::new(Maps::default())).build()?;
    let consumer = Consumer::new(&huey).spawn()?;
    let sum = huey.enqueue(add::task(1, 2).then(add::piped(10)))?;
    assert_eq!(sum.wait(Duration::from_secs(60))?, 13);
    Ok(consumer.stop()?)
}
