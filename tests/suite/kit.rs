//! The testing kit, as an application's own tests use it.

use std::time::{Duration, SystemTime};

use huey::{Context, Huey, TaskState, chord, task};
use huey_consumer::testing::Kit;
use huey_tests::app::add;
use huey_tests::steps::{double, sum};

use crate::world::HOUR;

/// Nothing listens there.
fn huey() -> Huey {
    let tasks = [add::DEF, double::DEF, sum::DEF, nightly::DEF, nested::DEF];
    Huey::builder("shop").storage("redis://127.0.0.1:1").tasks(tasks).build().unwrap()
}

#[task(cron = "0 3 * * *")]
fn nightly(ctx: &Context) -> huey::Result<()> {
    ctx.enqueue(add::task(1, 1).delay(HOUR)).map(drop)
}

#[task]
fn nested() -> huey::Result<Option<i64>> {
    huey().enqueue(double::task(4))?.poll()
}

#[tokio::test]
async fn immediate_mode_runs_a_task_as_it_is_enqueued() {
    let kit = Kit::immediate(&huey());
    assert_eq!(
        huey().enqueue(add::task(1, 2).then(double::piped())).unwrap().poll().unwrap(),
        Some(6)
    );
    let total = huey().enqueue_async(chord(double::map(1..=3)).then(sum::piped())).await.unwrap();
    assert_eq!(total.poll().unwrap(), Some(12));
    assert_eq!(huey().enqueue(nested::task()).unwrap().poll().unwrap(), Some(Some(8)));

    let later = huey().enqueue(add::task(1, 1).delay(HOUR)).unwrap();
    assert_eq!(later.poll().unwrap(), None);
    kit.advance(HOUR);
    kit.drain_async().await;
    assert_eq!(later.poll().unwrap(), Some(2));
    drop(kit);
    assert!(format!("{:?}", huey()).contains("redis://"));
}

#[test]
fn manual_mode_runs_delays_and_cron_by_its_own_clock() {
    let midnight = SystemTime::UNIX_EPOCH + 24 * HOUR * 20_000;
    let kit = Kit::manual_at(&huey(), midnight);
    assert_eq!(kit.run_for(3 * HOUR - Duration::from_secs(1)), 0);
    kit.advance(Duration::from_secs(1));
    assert_eq!(kit.drain(), 1);
    let follow_up = kit.assert_enqueued(add::task(1, 1));
    assert_eq!((follow_up.state, follow_up.due), (TaskState::Scheduled, midnight + 4 * HOUR));
    assert_eq!((kit.run_for(7 * 24 * HOUR), kit.now()), (14, midnight + 171 * HOUR));
}

#[test]
#[should_panic(
    expected = r#"add {"a":1,"b":2} is not enqueued; these are: [huey_tests::app::add {"a":1,"b":3}]"#
)]
fn a_failed_assertion_lists_what_is_enqueued() {
    let kit = Kit::manual(&huey());
    huey().enqueue(add::task(1, 3)).unwrap();
    kit.assert_enqueued(add::task(1, 2));
}

#[test]
fn tests_side_by_side_take_none_of_each_others_tasks() {
    let together = std::sync::Barrier::new(4);
    std::thread::scope(|scope| {
        for count in 1..=4 {
            let together = &together;
            scope.spawn(move || {
                let kit = Kit::manual(&huey());
                huey().enqueue_all((0..count).map(|_| add::task(1, 1))).unwrap();
                together.wait();
                assert_eq!((kit.enqueued().len(), kit.drain()), (count, count));
            });
        }
    });
}
