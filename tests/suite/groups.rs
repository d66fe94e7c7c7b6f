//! Resource groups, and pausing a queue.

use huey::{Query, TaskState};
use huey_consumer::testing::Kit;
use huey_test_support::{PATIENCE, until};
use huey_tests::app::{add, note};
use huey_tests::flow::calls_api;

use crate::world::{HOUR, World, failure, result};

on_storages!(all: a_task_that_meets_an_outage_holds_its_whole_group, a_paused_queue_waits_and_others_go_on);

fn a_task_that_meets_an_outage_holds_its_whole_group(world: &World) {
    let (huey, _consumer) = (&world.huey, world.in_process(2));
    let first = world.enqueue(calls_api::task());
    until("the hold", || huey.held_groups().unwrap() == ["twitter-api"]);
    let member = |queue| note::task("member".into()).group("twitter-api").queue(queue);
    let later = huey.enqueue_all(["kept", "kept", "revoked", "erased"].map(member)).unwrap();
    assert_eq!(result(&world.enqueue(add::task(1, 1).group("other"))), 2);
    let waiting = Query::new(TaskState::Waiting).group("twitter-api");
    until("all to wait", || huey.list(&waiting).unwrap().items.len() == 5);
    assert_eq!(world.words(), ["call"]);
    assert_eq!(huey.revoke_all(&waiting.clone().queue("revoked")).unwrap(), 1);
    assert_eq!(huey.purge(&waiting.queue("erased")).unwrap(), 1);

    world.open("api");
    assert!(
        huey.release_group("twitter-api").unwrap() && !huey.release_group("twitter-api").unwrap()
    );
    assert_eq!((result(&first), result(&later[1])), (1, ()));
    world.await_tidy();
    assert_eq!(world.notes("member").len(), 2);
}

fn a_paused_queue_waits_and_others_go_on(world: &World) {
    let (huey, _consumer) = (&world.huey, world.in_process(1));
    huey.pause("default").unwrap();
    let paused = huey.enqueue_all(note::map(["a".into(), "b".into()])).unwrap();
    result(&world.enqueue(note::task("other".into()).queue("other")));
    world.await_counts([2, 0, 0, 1, 0]);
    assert_eq!(huey.paused_queues().unwrap(), ["default"]);
    assert!(huey.resume("default").unwrap() && !huey.resume("default").unwrap());
    paused.wait(PATIENCE).unwrap();
    assert_eq!(world.words(), ["other", "a", "b"]);
}

#[test]
fn a_hold_ends_by_itself_and_a_short_one_does_not_end_a_long_one() {
    let world = World::on("memory");
    let kit = Kit::manual(&world.huey);
    kit.huey().enqueue_all([calls_api::task(), calls_api::task()]).unwrap();
    assert_eq!([kit.run_for(HOUR / 2), kit.run_for(HOUR)], [1, 1]);
    world.open("api");
    kit.huey().hold_group("twitter-api", 3 * HOUR).unwrap();
    kit.huey().hold_group("twitter-api", HOUR).unwrap();
    assert_eq!([kit.run_for(2 * HOUR), kit.run_for(HOUR)], [0, 2]);
}

#[test]
fn a_task_without_a_group_cannot_hold_one() {
    #[huey::task]
    fn loner() -> Result<(), huey::Control> {
        Err(huey::Control::hold_group(HOUR))
    }
    let kit = Kit::immediate(&World::on("memory").builder().tasks([loner::DEF]).build().unwrap());
    assert!(
        failure(&kit.huey().enqueue(loner::task()).unwrap())
            .to_string()
            .contains("it has no `group`")
    );
}
