//! Records, lists, results kept elsewhere, progress, and the key-value store.

use std::time::Duration;

use huey::internal::Core;
use huey::storage::Txn;
use huey::{Error, Query, Record, TaskState};
use huey_consumer::Consumer;
use huey_test_support::{eventually, until};
use huey_tests::app::{add, echo, fail, hold};
use huey_tests::steps::{double, reports};
use serde_json::json;

use crate::world::{HOUR, World, failure, result};

on_storages!(all:
    every_task_has_a_record_and_can_be_listed_in_pages,
    progress_is_read_from_the_handle,
    values_are_typed_and_expire,
    results_can_be_kept_in_another_storage,
);

fn all(world: &World, query: Query) -> Vec<Record> {
    let (mut page, mut all) = (world.huey.list(&query).unwrap(), Vec::new());
    loop {
        all.append(&mut page.items);
        let Some(next) = page.next else { return all };
        page = world.huey.list(&query.clone().after(next)).unwrap();
    }
}

fn every_task_has_a_record_and_can_be_listed_in_pages(world: &World) {
    let queued = |n: i64| add::task(n, 0).queue(["a", "b"][n as usize % 2]);
    let pending = world.huey.enqueue_all((0..450).map(queued)).unwrap();
    world.enqueue(add::task(0, 0).delay(HOUR).then(double::piped()));
    let consumer = Consumer::new(&world.huey).queues(["default"]).spawn().unwrap();
    let done = world.huey.enqueue_all(double::map(0..25)).unwrap();
    let failed = world.enqueue(fail::task(0).priority(-1));
    failure(&failed);
    let running = world.enqueue(hold::task("gate".into()));
    let record = eventually("its start to show", || {
        Some(running.record().unwrap()).filter(|it| it.started.is_some())
    });
    assert!(
        record.state == TaskState::Running
            && record.consumer.unwrap().contains(&std::process::id().to_string())
    );

    let counts =
        TaskState::ALL[..6].iter().map(|state| all(world, Query::new(*state).limit(7)).len());
    assert!(counts.eq([450, 1, 1, 1, 25, 1]));
    let odd = all(world, Query::new(TaskState::Pending).queue("b").limit(50));
    assert!(odd.iter().map(|it| &it.id).eq(pending.iter().skip(1).step_by(2).map(|it| it.id())));
    assert!(all(world, Query::new(TaskState::Completed).task("other")).is_empty());
    assert!(matches!(
        world.huey.list(&Query::new(TaskState::Pending).after("x")),
        Err(Error::Invalid(_))
    ));

    let record = done[3].record().unwrap();
    assert!(record.created <= record.started.unwrap() && record.started <= record.finished);
    let shown = serde_json::to_value(&record).unwrap();
    assert_eq!(
        [&shown["state"], &shown["arguments"], &shown["result"]],
        [&json!("completed"), &json!({"n": 3}), &json!(6)]
    );
    assert!(
        shown["finished"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok()
            && shown["seconds"].is_f64()
    );

    assert_eq!(world.huey.flush().unwrap(), 450 + 2 + 25 + 1);
    assert!(world.huey.record(failed.id()).unwrap().is_none());
    world.open("gate");
    result(&running);
    consumer.stop().unwrap();
    world.await_tidy();
}

fn progress_is_read_from_the_handle(world: &World) {
    let handle = world.enqueue(reports::task());
    assert_eq!(handle.progress().unwrap(), None);
    let _consumer = world.in_process(1);
    let half =
        eventually("the latest report", || handle.progress().unwrap().filter(|it| it.done == 5000));
    assert_eq!((half.total, &*half.message), (10_000, "first half"));
    world.open("gate");
    result(&handle);
    assert_eq!(handle.progress().unwrap().unwrap().message, "done");
    world.await_tidy();
}

fn values_are_typed_and_expire(world: &World) {
    let value = world.huey.value::<Vec<u8>>("key");
    assert_eq!(value.get().unwrap(), None);
    assert!(value.set_if_absent(&vec![1]).unwrap() && !value.set_if_absent(&vec![2]).unwrap());
    assert!(world.huey.value::<String>("key").take().unwrap_err().to_string().contains("is no"));
    assert_eq!([value.take().unwrap(), value.take().unwrap()], [Some(vec![1]), None]);
    value.set(&vec![3]).unwrap();
    value.delete().unwrap();
    assert_eq!(value.get().unwrap(), None);
    value.clone().expires(HOUR).set(&vec![5]).unwrap();
    assert_eq!(value.get().unwrap(), Some(vec![5]));
    value.clone().expires(Duration::from_millis(30)).set(&vec![4]).unwrap();
    until("it to expire", || value.get().unwrap().is_none());
    assert!(
        world.huey.value("nan").set(&f64::NAN).is_err()
            && world.huey.value::<u8>("a\0").get().is_err()
    );
}

fn results_can_be_kept_in_another_storage(results: &World) {
    let world = World::new();
    let huey = world.builder().secret("secret").result_storage(&results.url).build().unwrap();
    let _consumer = Consumer::new(&huey).spawn().unwrap();
    let large = json!("x".repeat(50_000));
    let handle = huey.enqueue(add::task(1, 1).then(echo::task(large.clone()))).unwrap();
    assert_eq!(result(&handle), large);
    assert_eq!(handle.record().unwrap().result.unwrap().get().len(), 50_002);
    let record = world.huey.client().value(&format!("done/{}", handle.id())).unwrap().unwrap();
    assert!(record.len() < 60_000, "the record holds the arguments, and not the result too");

    let without = world.huey.handle::<String>(handle.id()).poll().unwrap_err();
    assert!(without.to_string().contains("result_storage"), "{without}");
    assert_eq!(handle.take().unwrap(), Some(large));
}

#[test]
fn a_task_is_not_acknowledged_before_its_result_is_stored() {
    let world = World::new();
    let huey = world
        .builder()
        .result_storage(format!("sqlite://{}", world.path("later/results").display()));
    let huey = huey.build().unwrap();
    let handle = huey.enqueue(add::task(1, 2)).unwrap();
    // The directory is missing, so the consumer cannot store any result.
    Consumer::new(&huey).burst(true).spawn().and_then(|it| it.wait()).unwrap_err();
    assert_eq!(world.counts(), [1, 0, 0, 0, 0]);
    std::fs::create_dir(world.path("later")).unwrap();
    let _consumer = Consumer::new(&huey).spawn().unwrap();
    assert_eq!(result(&handle), 3);
}

#[test]
fn a_value_that_is_not_signed_is_refused() {
    let world = World::new();
    let signed = world.builder().secret("secret").build().unwrap();
    signed.value("a").set(&1).unwrap();
    let moved = world.huey.client().value("value/a").unwrap().unwrap();
    world.huey.client().apply(Txn::new().put("value/b", moved, None)).unwrap();
    assert!(matches!(signed.value::<u8>("b").get(), Err(Error::Untrusted(_))));
}
