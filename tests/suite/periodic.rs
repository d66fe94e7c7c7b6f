//! Tasks with `cron` and `every`.

use std::time::Duration;

use huey::storage::{State, Time, Txn};
use huey_test_support::eventually;
use huey_tests::app::{every_second, note};

use crate::world::{World, result};

on_storages!(shared: three_schedulers_enqueue_each_tick_once);

fn three_schedulers_enqueue_each_tick_once(world: &World) {
    let storage = world.huey.link().storage();
    let mut schedulers = [(); 3].map(|()| world.variant("periodic", "-w 0").ready());
    let ticks = |name: &str| -> Vec<Time> {
        let tasks = storage.list(State::Ready, "default", None, 1000).unwrap();
        tasks.iter().filter(|it| it.task.name.ends_with(name)).map(|it| it.due).collect()
    };
    eventually("four ticks", || {
        (ticks("every_second").len() >= 4 && ticks("cron_second").len() >= 4).then_some(())
    });
    schedulers.iter_mut().for_each(|scheduler| drop(scheduler.stop()));

    // Each was enqueued in a second of its own: the clock's, or counted from the first tick.
    let key = format!("tick/{}", every_second::DEF.name());
    let last = String::from_utf8(storage.get(&[&key]).unwrap().values.remove(0).unwrap()).unwrap();
    for (name, phase) in
        [("cron_second", 0), ("every_second", last.parse::<i64>().unwrap() % 1_000_000)]
    {
        let seconds: Vec<_> =
            ticks(name).iter().map(|due| (due.micros() - phase) / 1_000_000).collect();
        assert!(seconds.windows(2).all(|pair| pair[0] < pair[1]), "{name}: {seconds:?}");
    }
}

#[test]
fn no_periodic_schedules_nothing() {
    let world = World::new();
    let consumer = world.variant("periodic", "-n").ready();
    result(&world.enqueue(note::task("later".into()).delay(Duration::from_millis(2500))));
    assert_eq!(world.words(), ["later"]);
    assert!(consumer.log().contains("(every 1s, not scheduled here)"));
}

#[test]
fn a_thousand_missed_ticks_are_one_run() {
    let world = World::new();
    let long_ago = (Time::now().micros() - 1_000_000_000).to_string();
    let key = format!("tick/{}", every_second::DEF.name());
    assert!(world.huey.link().apply(Txn::new().put(key, long_ago, None)).unwrap());
    world.variant("periodic", "--burst").succeeds();
    assert_eq!(world.words(), ["every"]);
}

#[test]
fn a_schedule_that_never_fires_stops_the_start() {
    World::new().variant("bad-cron", "").fails(1, "bad_cron: cron \"0 0 30 2 *\" never fires");
}
