//! Under steady traffic a consumer holds outcomes back for a moment, unless somebody waits for one.

use huey::internal::Runner;
use huey_test_support::until;
use huey_tests::app::add;

use crate::world::{World, result};

on_storages!(all: outcomes_are_stored_without_a_waiter_and_a_waiter_makes_itself_known);

fn outcomes_are_stored_without_a_waiter_and_a_waiter_makes_itself_known(world: &World) {
    let runner = Runner::new(world.huey.clone(), "test".into(), || 0, Default::default());
    let _consumer = world.in_process(2);
    for n in 0..300 {
        world.enqueue(add::task(n, n));
    }
    world.await_counts([0, 0, 0, 300, 0]);
    assert!(!runner.are_results_awaited().unwrap());

    world.huey.pause("paused").unwrap();
    let held = world.enqueue(add::task(3, 4).queue("paused"));
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| result(&held));
        until("the waiter's mark", || runner.are_results_awaited().unwrap());
        world.huey.resume("paused").unwrap();
        assert_eq!(waiter.join().unwrap(), 7);
    });
}
