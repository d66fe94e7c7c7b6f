//! How a history is stored: sealed, copied, shown, and deleted with its record.

use std::time::Duration;

use huey::internal::Core;
use huey::storage::Txn;
use huey::{Query, TaskState, TimelineKind};
use huey_consumer::Consumer;
use huey_consumer::testing::Kit;
use huey_tests::app::{add, hold};
use serde_json::{Value, json};

use crate::durable_steps::{drained, run, steps};
use crate::world::{HOUR, World, failure, result};

on_storages!(all: a_flush_leaves_no_check_except_that_of_a_running_task);
on_storages!(shared: a_waiting_task_goes_on_in_a_copy_of_its_storage);

const OLD: &str = "an old secret that is long enough to sign with";
const NEW: &str = "a new secret that is long enough to sign with";

fn burst(huey: &huey::Huey) {
    Consumer::new(huey).burst(true).spawn().unwrap().wait().unwrap();
}

fn a_waiting_task_goes_on_in_a_copy_of_its_storage(world: &World) {
    let handle = world.enqueue(run("step a, call add, wait go 3600, wait early 0"));
    world.huey.signal(handle.id(), "early", &1).unwrap();
    burst(&world.huey);
    let url = format!("sqlite://{}", world.path("copy").display());
    world.huey.copy_to(&url, &mut |_, _, _| {}).unwrap();
    let copy = world.at(&url).build().unwrap();
    burst(&copy);
    copy.signal(handle.id(), "go", &2).unwrap();
    burst(&copy);
    assert_eq!(copy.handle::<Value>(handle.id()).poll().unwrap(), Some(json!(["a", 3, 2, 1])));
    assert_eq!(steps(world), "a");
}

#[test]
fn a_history_is_encrypted_and_can_be_signed_with_a_new_secret() {
    let world = World::new();
    let with =
        |secrets: &[&str]| world.builder().secrets(secrets.to_vec()).encrypt(true).build().unwrap();
    let old = with(&[OLD]);
    let id = old
        .enqueue(run("step private, call step private, wait private 3600, wait early 0"))
        .unwrap()
        .id()
        .clone();
    old.signal(&id, huey::Signal::new("early").key("private"), "private").unwrap();
    burst(&old);
    let stored = old.client().scan_all("history").unwrap();
    assert!(stored.len() > 6);
    for (key, value) in stored {
        assert!(
            !key.contains("private") && !String::from_utf8_lossy(&value).contains("private"),
            "{key}"
        );
    }

    assert_eq!(with(&[NEW, OLD]).resign(&mut |_, _, _| {}).unwrap().untrusted, 0);
    let new = with(&[NEW]);
    new.signal(&id, "private", &1).unwrap();
    burst(&new);
    assert_eq!(
        new.handle::<Value>(id).poll().unwrap(),
        Some(json!(["private", ["private"], 1, "private"]))
    );
}

#[test]
fn a_task_whose_history_has_been_changed_fails_and_repeats_nothing() {
    let world = World::new();
    let kit = Kit::manual(&world.builder().secret(OLD).build().unwrap());
    let handle = drained(&kit, run("step a, step b, sleep 60").retries(5));
    let client = kit.huey().client();
    let mut entries = client.scan_all("history/").unwrap();
    entries.retain(|(key, _)| key.contains("/entry/"));
    client
        .apply(Txn::new().put(format!("history/{}", entries[0].0), entries[1].1.clone(), None))
        .unwrap();
    kit.run_for(HOUR);
    assert!(failure(&handle).to_string().contains("cannot use the task's history"));
    assert_eq!(steps(&world), "a b");
}

#[test]
fn a_history_goes_when_its_record_does() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    let stored = || kit.huey().client().scan_all("history/").unwrap().len();
    world.open("fail-b");
    let completed = drained(&kit, run("step a, call add"));
    let kinds = Vec::from_iter(completed.timeline().unwrap().iter().map(|item| item.kind));
    assert_eq!((stored(), kinds), (0, vec![TimelineKind::Step, TimelineKind::Call]));

    let failed = drained(&kit, run("step a, step b").keep_failed(HOUR));
    kit.run_for(HOUR - Duration::from_secs(1));
    assert_eq!(failed.timeline().unwrap()[1].failure.as_ref().unwrap().to_string(), "b has failed");
    kit.run_for(Duration::from_secs(2));
    assert_eq!(stored(), 0);

    drained(&kit, run("step a, step b")).take().unwrap_err();
    drained(&kit, run("step a, step b").keep_failed(Duration::ZERO));
    assert_eq!(stored(), 0);
    drained(&kit, run("step a, step b"));
    kit.huey().purge(&Query::new(TaskState::Failed)).unwrap();
    assert_eq!(stored(), 0);

    // A task that never waits does not know that it has been sent a signal.
    kit.huey().signal(kit.huey().enqueue(add::task(1, 2)).unwrap().id(), "unread", &()).unwrap();
    kit.run_for(31 * 24 * HOUR);
    assert_eq!(kit.huey().client().scan_all("history").unwrap(), []);
}

#[test]
fn a_task_with_a_reused_id_starts_with_no_history() {
    let world = World::new();
    let kit = Kit::manual(&world.huey);
    world.open("fail-b");
    drained(&kit, run("step a, step b").id("same")).take().unwrap_err();
    world.close("fail-b");
    kit.advance(Duration::from_secs(1));
    result(&drained(&kit, run("step a, step b, wait go 0").id("same")));
    assert_eq!(steps(&world), "a b a b");
}

fn a_flush_leaves_no_check_except_that_of_a_running_task(world: &World) {
    let _consumer = world.in_process(2);
    let running = world.enqueue(hold::task("gate".into()));
    world.await_state(&running, TaskState::Running);
    let waiting = world.huey.enqueue_all((0..250).map(|_| run("wait go ever"))).unwrap();
    world.huey.signal(running.id(), "go", &1).unwrap();
    for handle in waiting {
        world.huey.signal(handle.id(), "go", &1).unwrap();
        result(&handle);
    }
    assert_eq!(world.keys("history-check/").len(), 251);

    world.huey.flush().unwrap();
    let left = [world.keys("history-check/"), world.keys("history/")].concat();
    assert!(
        !left.is_empty() && left.iter().all(|key| key.contains(running.id().as_str())),
        "{left:?}"
    );
    world.open("gate");
}
