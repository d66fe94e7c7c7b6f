//! One Redis server: ways to reach it, and what it may refuse.

use std::time::Duration;

use huey::internal::Core;
use huey::storage::ErrorKind;
use huey_storage::conformance::{Subject, cases};
use huey_storage::open;
use huey_test_support::certificates::Certificates;
use huey_test_support::servers::Server;
use huey_test_support::topologies::replica_of;
use huey_test_support::until;
use huey_tests::app::{add, echo};
use huey_tests::steps::fan_out;

use crate::world::{World, result};

pub const TLS: &str = "port 0\ntls-port PORT\ntls-replication yes\ntls-ca-cert-file DIR/ca.pem\n\
                       tls-cert-file DIR/server.pem\ntls-key-file DIR/server.key";

#[track_caller]
pub fn works(url: &str) -> String {
    let world = World::on(url);
    let mut consumer = world.consumer("");
    assert_eq!(result(&world.enqueue(add::task(1, 2).then(add::piped(3)))), 6);
    consumer.stop()
}

#[track_caller]
pub fn is_refused(url: &str, expected: &str) {
    let error = World::on(url).huey.enqueue(add::task(1, 2)).unwrap_err().to_string();
    assert!(
        error.contains(expected) && !error.contains("s3cret") && !error.contains("tried for"),
        "{error}"
    );
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn a_user_with_few_rights_works_over_tcp_and_a_socket() {
    let rights =
        "~huey:* +@read +@write +@scripting +@connection +select +@pubsub +time -@dangerous";
    let server = Server::redis_with(&format!(
        "unixsocket socket\nuser default off\nuser app on >s3cret/@? {rights} resetchannels &huey:*\n\
         user mute on >s3cret {rights} resetchannels"
    ));
    let (login, host) = ("app:s3cret%2F%40%3F", format!("127.0.0.1:{}", server.port));
    for url in [
        format!("redis://{login}@{host}/3"),
        format!("redis-unix://{login}@{}/socket?db=1", server.directory.display()),
        format!("redis://mute:s3cret@{host}"),
    ] {
        let log = works(&url);
        assert!(!log.contains("s3cret") && !log.contains("ERROR"), "{log}");
    }
    // These rights do not cover the transactions that a large commit would use.
    let open = |instance: &str| open(&format!("redis://{login}@{host}"), instance).unwrap();
    cases::large_claims_finish_as_in_the_model(&Subject::new(&open));
    is_refused(&format!("redis://app:s3cret@{host}"), "WRONGPASS");
    is_refused(&format!("redis://{host}"), "NOAUTH");
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn tls_checks_a_private_authority_and_shows_a_client_certificate() {
    let certificates = Certificates::make();
    let server = Server::redis_with(&certificates.fill(TLS));
    let url = |host: &str, settings: &str| {
        certificates.fill(&format!("rediss://{host}:{}?{settings}", server.port))
    };
    let client = "cert=DIR/client.pem&key=DIR/client.key";
    works(&url("127.0.0.1", &format!("cacert=DIR/ca.pem&{client}")));
    is_refused(&url("127.0.0.1", &format!("cacert=DIR/other.pem&{client}")), "UnknownIssuer");
    is_refused(&url("localhost", &format!("cacert=DIR/ca.pem&{client}")), "not valid for name");
    is_refused(&url("127.0.0.1", "cacert=DIR/absent.pem"), "cannot read");
    assert!(World::on(&url("127.0.0.1", "cacert=DIR/ca.pem")).huey.stats().is_err());
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn an_evicting_policy_is_warned_of_without_config_and_flushed_scripts_are_sent_again() {
    let server = Server::redis_with("maxmemory-policy allkeys-lru\nrename-command CONFIG \"\"");
    let world = World::on(&server.url);
    let mut consumer = world.consumer("-w 2");
    world.works_through(&world.huey, 500, || (0..20).for_each(|_| server.ask("SCRIPT FLUSH")));
    assert_eq!(world.runs_of_numbers(500), [1; 500]);
    assert!(consumer.stop().contains("maxmemory-policy allkeys-lru"));
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn a_full_redis_refuses_new_tasks_and_is_drained() {
    let server = Server::redis_with("maxmemory 6mb");
    let world = World::on(&server.url);
    let parent = world.enqueue(fan_out::task(2500));
    let call = || echo::task("x".repeat(50_000).into()).keep(Duration::ZERO).priority(-1);
    let accepted = (0..1000).take_while(|_| world.huey.enqueue(call()).is_ok()).count() as u64;
    server.ask::<()>("CONFIG SET maxmemory 1");
    let error = world.huey.enqueue(add::task(1, 1).then(add::piped(1))).unwrap_err().to_string();
    assert!(error.ends_with("Redis has reached its maxmemory, and takes no new tasks"), "{error}");
    assert!((20..200).contains(&accepted));
    assert_eq!(
        (world.counts(), world.huey.stats().unwrap().waiting),
        ([accepted + 1, 0, 0, 0, 0], 0)
    );

    world.run("--burst -w 2");
    assert_eq!(result(&world.huey.handle::<i64>(result(&parent))), 3_126_250);
    assert_eq!(world.counts(), [0, 0, 0, accepted + 2503, 0]);
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn an_enqueue_can_wait_for_replicas_and_consumers_do_not() {
    let master = Server::redis();
    let replica = replica_of(&master, "");
    let world = World::on(&format!("{}?replicas=1", master.url));
    let patient = world.builder().enqueue_patience(Duration::MAX).build().unwrap();
    let handle = patient.enqueue(add::task(1, 2)).unwrap();
    assert!(world.at(&replica.url).build().unwrap().record(handle.id()).unwrap().is_some());

    replica.crash();
    let error = world.huey.enqueue(add::task(3, 4)).unwrap_err().to_string();
    assert!(error.contains("the master has the task, but only 0 of 1 replicas do"), "{error}");
    world.run("--burst");
    assert_eq!(world.counts(), [0, 0, 0, 2, 0]);
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn the_urls_of_redis_rs_and_celery_reach_the_same_database() {
    let server = Server::redis_with("unixsocket socket");
    let world = World::on(&format!("{}/2", server.url));
    world.enqueue(add::task(1, 2));
    let socket = server.directory.join("socket").display().to_string();
    for url in [
        format!("valkey://127.0.0.1:{}/2?protocol=resp3", server.port),
        format!("unix://{socket}?db=2"),
        format!("redis+unix://{socket}?db=2"),
        format!("redis+socket://{socket}?virtual_host=2"),
    ] {
        assert_eq!(world.at(&url).build().unwrap().stats().unwrap().pending, 1, "{url}");
    }
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn a_server_that_is_full_or_busy_is_tried_again() {
    let server = Server::redis_with("lua-time-limit 10");
    let url = format!("{}/3", server.url);
    let mut admin = redis::Client::open(&*server.url).unwrap().get_connection().unwrap();
    let is_outage = |cause: &str| {
        let error = World::on(&url).huey.client().storage().get(&["key"]).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unavailable && error.to_string().contains(cause),
            "{error}"
        );
    };
    let mut limit = |clients| {
        redis::cmd("CONFIG").arg(&["SET", "maxclients", clients]).exec(&mut admin).unwrap()
    };
    limit("1");
    is_outage("max number of clients");
    limit("100");

    admin
        .send_packed_command(
            &redis::cmd("EVAL").arg("while true do end").arg(0).get_packed_command(),
        )
        .unwrap();
    until("the script to be slow", || server.log().contains("Slow script"));
    is_outage("BUSY");
}
