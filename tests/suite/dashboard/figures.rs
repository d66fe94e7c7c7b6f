//! Counts, groups and filters are true.

use std::time::Duration;

use huey::{Revocation, chord};
use huey_consumer::Dashboard;
use huey_consumer::testing::Kit;
use huey_test_support::until;
use huey_tests::app::add;
use huey_tests::steps::{double, sum, unless_open};

use super::{Page, mount, serve};
use crate::world::{HOUR, World};

on_storages!(shared:
    overdue_tasks_count_towards_their_queues,
    a_group_s_link_finds_its_tasks_whatever_the_error,
    filters_find_what_people_type,
    a_list_has_its_count_and_a_way_back,
);

fn overdue_tasks_count_towards_their_queues(world: &World) {
    let call = |n| {
        add::task(n, n)
            .queue(if n % 4 == 0 { "mail" } else { "default" })
            .delay(Duration::from_millis(200))
    };
    world.huey.enqueue_all((0..1000).map(call)).unwrap();
    until("them to come due", || world.huey.stats().unwrap().pending == 1000);
    let (_dashboard, url) = serve(world, "");
    Page::get(&url, "overview").shows(&["default 750", "mail 250"]);
    world.prints("stats", &["default 750", "mail 250"]);
    assert_eq!(world.json("stats")[0]["queues"], serde_json::json!({"default": 750, "mail": 250}));
}

#[test]
fn overdue_tasks_beyond_those_that_are_read_still_add_up() {
    let kit = Kit::manual(&World::on("memory").huey);
    kit.huey()
        .enqueue_all((0..30_001).map(|n| add::task(n, n).queue(format!("q{}", n % 3)).delay(HOUR)))
        .unwrap();
    kit.advance(2 * HOUR);
    let queues = kit.huey().stats().unwrap().queues;
    assert_eq!(queues.values().sum::<u64>(), 30_001);
    assert!(queues.values().all(|count| count.abs_diff(10_000) < 5), "{queues:?}");
}

fn a_group_s_link_finds_its_tasks_whatever_the_error(world: &World) {
    let errors = [
        ("word ".repeat(80), 4),
        ("expected \" but the disk is full".into(), 3),
        ("expected \" but got a comma".into(), 2),
    ];
    for (error, count) in &errors {
        world.huey.enqueue_all((0..*count).map(|n| unless_open::task(n, error.clone()))).unwrap();
    }
    world.run("--burst");
    let (_dashboard, url) = serve(world, "");
    for (_, count) in errors {
        Page::get(&url, "failures")
            .follow(&count.to_string())
            .shows(&[&format!("{count} tasks with an error like")]);
    }
}

#[test]
fn an_old_group_of_failures_stays_listed() {
    let world = World::on("memory");
    let kit = Kit::manual(&world.huey);
    kit.huey().enqueue(unless_open::task(0, "the oldest gate".into())).unwrap();
    kit.huey().enqueue_all((0..5200).map(|n| unless_open::task(n, "gate".into()))).unwrap();
    kit.drain();
    let (_runtime, url) = mount(Dashboard::new(kit.huey()).router());
    let mut page = Page::get(&format!("{url}/"), "failures");
    // A very busy machine may not read them all in one request.
    while page.html.contains("Older failures") {
        page = page.follow("Older failures");
    }
    page.shows(&["the oldest gate is shut"]);
}

fn filters_find_what_people_type(world: &World) {
    let retrying =
        world.enqueue(unless_open::task(1, "Mail Gate".into()).retries(1).retry_delay(HOUR));
    world.enqueue(add::task(1, 2));
    world.run("--burst");
    let (_dashboard, url) = serve(world, "");
    for page in ["tasks?error=mail+gate", "tasks?task=LESS_op"] {
        Page::get(&url, page).shows(&["1 task", "Mail Gate is shut"]);
    }
    let id = retrying.id().to_string();
    for words in ["list --error MAIL", "list --task less_op"] {
        assert_eq!(
            Vec::from_iter(world.json(words).iter().map(|record| record["id"].clone())),
            [id.as_str()]
        );
    }
    world.prints("purge --task less_op --yes", &["deleted 0"]);

    Page::get(&url, &format!("task?id=%22{}%22", id.to_uppercase())).shows(&["Mail Gate is shut"]);
    world.prints(&format!("show '{}'", id.to_uppercase()), &["Mail Gate is shut"]);
    world.prints(&format!("revoke {}", id.to_uppercase()), &["revoked 1"]);
    let search = huey_test_support::http::get(&format!("{url}task?id=unless"));
    assert_eq!(search.headers["location"], "tasks?task=unless");
    Page::get(&url, "task?id=zzz").shows(&["No task has the id zzz"]);
}

fn a_list_has_its_count_and_a_way_back(world: &World) {
    world.huey.enqueue_all((1000..1130).map(|n| add::task(n, 0))).unwrap();
    world.enqueue(double::task(1));
    let (_dashboard, url) = serve(world, "");
    let second = Page::get(&url, "tasks?task=add")
        .shows(&["130 tasks"])
        .lacks("Previous page")
        .follow("Next page");
    let third = second.shows(&["130 tasks", "\"a\":1050"]).follow("Next page");
    third.shows(&["\"a\":1129"]).lacks("Next page");
    let first =
        third.follow("Previous page").shows(&["\"a\":1050", "\"a\":1099"]).follow("Previous page");
    first.shows(&["\"a\":1000"]).lacks("Previous page");
}

#[test]
fn rates_count_runs_and_do_not_depend_on_the_period() {
    let world = World::new();
    let failing = |n| unless_open::task(n, "gate".into());
    world.enqueue(
        chord([failing(1), failing(2), add::task(1, 2), add::task(3, 4)]).then(sum::piped()),
    );
    world.enqueue(double::task(1));
    world.huey.revoke(double::DEF.name(), Revocation::Once).unwrap();
    world.run("--burst");
    let [hour, day] = [HOUR, 24 * HOUR].map(|last| world.huey.activity(last).unwrap().total);
    assert_eq!(hour.error_rate, 0.5);
    assert!(
        (hour.per_minute - day.per_minute).abs() < 0.5,
        "{} and {}",
        hour.per_minute,
        day.per_minute
    );

    let (_dashboard, url) = serve(&world, "");
    let first_row = |page: &Page| {
        page.html.split_once("<tbody>").unwrap().1.split("</tr>").next().unwrap().to_owned()
    };
    let page = Page::get(&url, "figures");
    assert!(first_row(&page.follow("Failed")).contains(unless_open::DEF.name()));
    assert!(first_row(&page.follow("Completed")).contains(add::DEF.name()));
}
