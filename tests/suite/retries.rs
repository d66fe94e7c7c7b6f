//! Retries, expiry, rescheduling and chosen ids.

use std::time::{Duration, SystemTime};

use huey::{Error, FailureKind, TaskState};
use huey_consumer::testing::Kit;
use huey_test_support::until;
use huey_tests::app::{add, fail, hold, note};
use huey_tests::steps::{controlled, double, unless_open};

use crate::world::{HOUR, World, failure, result};

on_storages!(all:
    a_task_controls_its_own_retries_without_spending_any,
    a_task_out_of_retries_is_kept_and_can_be_retried,
    an_expired_task_never_runs_and_its_waiter_is_told,
    a_waiting_task_can_be_rescheduled,
    a_chosen_id_is_enqueued_once,
);

fn a_task_controls_its_own_retries_without_spending_any(world: &World) {
    let _consumer = world.in_process(2);
    for (how, gap) in [("now", 0), ("later", 100), ("at", 100)] {
        let handle = world.enqueue(controlled::task(how.into(), 2));
        assert_eq!(result(&handle), 1);
        let attempts = handle.record().unwrap().attempts;
        assert_eq!(attempts.len(), 3);
        assert!(attempts[1].started >= attempts[0].started + Duration::from_millis(gap));
    }
    let fails = world.enqueue(controlled::task("fail".into(), 9).retries(5));
    assert_eq!(format!("{:#}", failure(&fails)), "controlling: no such user");
    let cancels = world.enqueue(controlled::task("cancel".into(), 9).retries(5));
    assert_eq!(failure(&cancels).kind(), FailureKind::Cancelled);
    let ends =
        [fails, cancels].map(|it| it.record().map(|it| (it.state, it.attempts.len())).unwrap());
    assert_eq!(ends, [(TaskState::Failed, 1), (TaskState::Cancelled, 1)]);
}

fn a_task_out_of_retries_is_kept_and_can_be_retried(world: &World) {
    let _consumer = world.in_process(1);
    let handle = world.enqueue(unless_open::task(7, "gate".into()).retries(2));
    assert_eq!(failure(&handle).to_string(), "gate is shut");
    assert!(handle.retry().unwrap());
    failure(&handle);
    let attempts = handle.record().unwrap().attempts;
    assert_eq!(
        attempts.iter().filter(|it| it.failure.is_some() && it.started <= it.finished).count(),
        6
    );

    world.open("gate");
    assert_eq!(world.huey.retry_all(&huey::Query::new(TaskState::Failed)).unwrap(), 1);
    assert_eq!(result(&handle), 7);
    assert!(!handle.retry().unwrap() && !world.huey.handle::<()>("no\0such").retry().unwrap());
}

fn an_expired_task_never_runs_and_its_waiter_is_told(world: &World) {
    let brief = Duration::from_millis(50);
    let relative = world.enqueue(note::task("late".into()).expires(brief));
    let absolute = world.enqueue(note::task("late".into()).expires_at(SystemTime::now() + brief));
    // A waiter is told even if no consumer is running.
    assert_eq!([&relative, &absolute].map(|it| failure(it).kind()), [FailureKind::Expired; 2]);

    let _consumer = world.in_process(1);
    let delayed = world.enqueue(note::task("in time".into()).delay(10 * brief).expires(HOUR));
    result(&delayed);
    until("both to be counted", || world.huey.stats().unwrap().expired == 2);
    let record = relative.record().unwrap();
    assert_eq!(
        (record.state, record.started, world.words()),
        (TaskState::Expired, None, vec!["in time".into()])
    );
    assert!(absolute.retry().unwrap());
    result(&absolute);
}

#[test]
fn the_time_to_expiry_counts_from_when_a_task_is_due() {
    let world = World::on("memory");
    let kit = Kit::manual(&world.huey);
    let call = |hours| add::task(1, 1).delay(hours * HOUR).expires(2 * HOUR);
    let handles = kit.huey().enqueue_all([call(5), call(3)]).unwrap();
    kit.advance(6 * HOUR);
    kit.drain();
    let states = [&handles[0], &handles[1]].map(|it| it.record().unwrap().state);
    assert_eq!(states, [TaskState::Completed, TaskState::Expired]);
}

fn a_waiting_task_can_be_rescheduled(world: &World) {
    let (later, sooner) =
        (world.enqueue(add::task(1, 1)), world.enqueue(add::task(2, 2).delay(HOUR)));
    assert!(later.reschedule(SystemTime::now() + HOUR).unwrap());
    assert!(sooner.reschedule(SystemTime::now()).unwrap());
    let _consumer = world.in_process(1);
    assert_eq!((result(&sooner), later.record().unwrap().state), (4, TaskState::Scheduled));

    let running = world.enqueue(hold::task("gate".into()));
    world.await_notes("start", 1);
    assert!(!running.reschedule(SystemTime::now() + HOUR).unwrap());
    assert!(!sooner.reschedule(SystemTime::now()).unwrap());
    world.open("gate");
}

fn a_chosen_id_is_enqueued_once(world: &World) {
    let call = |n| add::task(n, 0).then(double::piped()).id("order/17");
    let duplicates = std::thread::scope(|scope| {
        let racers = [(); 8].map(|()| scope.spawn(|| world.enqueue(call(1)).is_duplicate()));
        racers.map(|racer| racer.join().unwrap())
    });
    assert_eq!(duplicates.iter().filter(|is_duplicate| !**is_duplicate).count(), 1);
    let _consumer = world.in_process(1);
    assert_eq!(result(&world.huey.handle::<i64>("order/17")), 2);

    let again = world.huey.enqueue_all([call(2), call(3)]).unwrap();
    assert!(again.iter().all(|it| it.is_duplicate() && it.id().as_str() == "order/17"));
    assert_eq!((again[0].take().unwrap(), world.counts()[3]), (Some(2), 2));
    assert_eq!(result(&world.enqueue(call(4))), 8);
    world.await_tidy();

    for wrong in [call(1).then(double::piped()), add::task(1, 1).id("")] {
        assert!(matches!(world.huey.enqueue(wrong), Err(Error::Invalid(_))));
    }
}

#[test]
fn waits_back_off_to_a_cap_and_jitter_only_shortens_them() {
    let world = World::on("memory");
    let kit = Kit::manual(&world.huey);
    let second = Duration::from_secs(1);
    let call = fail::task(0)
        .retries(5)
        .retry_delay(10 * second)
        .retry_backoff(3.0)
        .retry_max_delay(100 * second);
    let handles = kit.huey().enqueue_all([call.clone(), call.retry_jitter(0.5)]).unwrap();
    assert_eq!(kit.run_for(HOUR), 12);
    let [plain, jittered] = [0, 1].map(|at| {
        let attempts = handles[at].record().unwrap().attempts;
        attempts
            .windows(2)
            .map(|it| it[1].started.duration_since(it[0].finished).unwrap())
            .collect::<Vec<_>>()
    });
    assert_eq!(plain, [10, 30, 90, 100, 100].map(Duration::from_secs));
    assert!(
        plain != jittered
            && plain.iter().zip(jittered).all(|(&most, it)| (most / 2..=most).contains(&it))
    );
    assert!(
        kit.huey()
            .enqueue(fail::task(0).retry_jitter(1.5))
            .unwrap_err()
            .to_string()
            .contains("0 to 1")
    );
}

#[test]
fn a_naive_time_is_taken_as_local() {
    const NAME: &str = "retries::a_naive_time_is_taken_as_local";
    let world = World::on("memory");
    // The zone belongs to the process, so the test runs itself again in a new process.
    if std::env::var("TZ").as_deref() != Ok("Asia/Tokyo") {
        let mut again = world.program(std::env::current_exe().unwrap(), NAME);
        return assert!(world.spawn(again.env("TZ", "Asia/Tokyo")).succeeds().contains("1 passed"));
    }
    let noon = chrono::NaiveDate::from_ymd_opt(2100, 1, 1).unwrap().and_hms_opt(12, 0, 0).unwrap();
    let [local, utc] = [add::task(1, 1).eta(noon), add::task(1, 1).eta(noon.and_utc())]
        .map(|call| world.enqueue(call).record().unwrap().due);
    assert_eq!(
        (local + 9 * HOUR, chrono::DateTime::<chrono::Utc>::from(utc)),
        (utc, noon.and_utc())
    );
}
