//! Old and new code on one queue.

use huey::internal::Core;
use huey::storage::{State, Txn};
use huey::{Call, task};
use huey_consumer::Consumer;
use huey_tests::app::{elsewhere, fail, greet, newer, note};
use serde_json::json;

use crate::world::{World, result};

on_storages!(shared: what_an_old_consumer_cannot_run_waits_for_a_new_one);

fn what_an_old_consumer_cannot_run_waits_for_a_new_one(world: &World) {
    let mut old = world.consumer("");
    let new_name = world.enqueue(newer::added::task());
    let new_arguments = world.enqueue(newer::greet::task("Ann".into()));
    assert_eq!(result(&world.enqueue(greet::task(7))), "hello, number 7");
    world.await_counts([2, 0, 0, 1, 0]);
    assert_eq!(world.huey.stats().unwrap().set_aside, 2);

    // The tasks that are set aside are not claimed again, by this consumer or by a burst of the
    // same code.
    let storage = world.huey.client().storage();
    let tokens = || storage.find(&[new_name.id().as_str(), new_arguments.id().as_str()]).unwrap();
    let before = tokens();
    world.spawn(&mut world.command("--burst")).succeeds();
    result(&world.enqueue(note::task("others go on".into())));
    assert_eq!(tokens(), before);

    let new = world.variant("newer", "");
    assert_eq!(result(&new_name), new.pid());
    assert_eq!(result(&new_arguments), "hello, Ann");
    assert_eq!(storage.counts(State::Ready).unwrap(), []);
    let log = old.stop();
    assert_eq!(log.matches("left for a consumer").count(), 2);
    assert!(log.contains("who: invalid type: string"));
}

fn seven() -> u8 {
    7
}

#[task(name = "report.v2", aliases = ["report", "old::report"])]
fn report(year: u16, zone: Option<String>, #[serde(default = "seven")] days: u8) -> String {
    format!("{year} {zone:?} {days}")
}

#[test]
fn older_messages_are_read_under_an_alias_and_with_added_arguments() {
    let world = World::new();
    // This producer has not linked the task.
    let calls = [
        Call::named("report", json!({"year": 1, "since_removed": true})),
        Call::named("old::report", (2,)),
        Call::named("report.v2", (3, "UTC", 1)),
    ];
    let handles = world.huey.enqueue_all::<String>(calls).unwrap();
    let huey = world.builder().tasks([report::DEF]).build().unwrap();
    let _consumer = Consumer::new(&huey).spawn().unwrap();
    assert!(handles.iter().map(result).eq(["1 None 7", "2 None 7", "3 Some(\"UTC\") 1"]));
}

#[test]
fn a_consumer_without_tasks_or_with_two_of_one_name_says_what_to_do() {
    let world = World::new();
    world.variant("no-tasks", "").fails(1, "this program has no task: mark a function #[task]");
    let log =
        world.variant("same-name", "").fails(1, "both called \"greet\"; give one another `name`");
    assert_eq!(log.matches("src/app.rs:").count(), 2);
}

/// Stores a task whose header is this JSON, as a later release might write it.
fn store_with_header(
    world: &World,
    call: Call<u32>,
    header: serde_json::Value,
) -> huey::Handle<u32> {
    let (handle, link) = (world.enqueue(call), world.huey.client());
    let stored = link.find(handle.id().as_str()).unwrap().unwrap();
    let (body, header) = (&stored.task.body, header.to_string());
    let arguments = &body[7 + u32::from_be_bytes(body[3..7].try_into().unwrap()) as usize..];
    let length = (header.len() as u32).to_be_bytes();
    let body = [&body[..3], &length, header.as_bytes(), arguments].concat();
    assert!(link.apply(Txn::new().rewrite(&stored.task.id, stored.token, body)).unwrap());
    handle
}

#[test]
fn a_retry_keeps_what_a_later_release_wrote_at_any_depth() {
    let world = World::new();
    let attempt = json!({"finished": 1, "consumer": "c", "region": "north"});
    let options = json!({"retries": 1, "retry_delay": 3600, "pool": "reports"});
    let header = json!({"created": 1, "trace": "abc", "options": options, "attempts": [attempt]});
    let handle = store_with_header(&world, fail::task(0), header);
    world.run("--burst");
    let stored = world.huey.client().find(handle.id().as_str()).unwrap().unwrap();
    let body = String::from_utf8_lossy(&stored.task.body);
    for field in
        [r#""retried":1"#, r#""trace":"abc""#, r#""pool":"reports""#, r#""region":"north""#]
    {
        assert!(body.contains(field), "{field} is not in {body}");
    }
}

#[test]
fn a_setting_with_a_value_of_a_later_release_is_left_for_that_release() {
    let world = World::new();
    let header = json!({"created": 1, "options": {"delivery": "exactly_once"}});
    store_with_header(&world, fail::task(1), header);
    assert!(world.run("--burst").contains("needs a newer huey-rs"));
    let stats = world.huey.stats().unwrap();
    assert_eq!((stats.set_aside, stats.rejected, world.words().len()), (1, 0, 0));
}

#[test]
fn inside_a_consumer_an_instance_with_another_url_has_its_own_storage() {
    let world = World::new();
    let url = format!("sqlite://{}", world.path("other").display());
    world.enqueue(elsewhere::task(url.clone()));
    world.run("--burst");
    let other = world.at(&url).build().unwrap();
    assert_eq!((world.counts(), other.stats().unwrap().pending), ([0, 0, 0, 1, 0], 1));
}
