//! The commands that only read (`list`, `show`, `stats` and others), and their statistics.

use std::time::{Duration, SystemTime};

use huey::statistics::Outcome;
use huey_test_support::{eventually, until};
use huey_tests::app::{add, echo, fail, hold, note};
use huey_tests::steps::{controlled, fan_out, traced};
use serde_json::{Value, json};

use crate::world::{HOUR, World, result};

on_storages!(shared: tasks_are_listed_by_filter_and_page, a_task_is_shown_with_its_workflow, consumers_sum_their_figures);

fn tasks_are_listed_by_filter_and_page(world: &World) {
    let done = world.huey.enqueue_all((0..250).map(|n| add::task(n, 1))).unwrap();
    world.enqueue(fail::task(0));
    world.run("--burst -w 2");
    let pending =
        world.huey.enqueue_all((0..7).map(|n| note::task(n.to_string()).queue("mail"))).unwrap();
    let later = world.enqueue(add::task(0, 0).group("bank").delay(HOUR));

    let ids = |words: &str| {
        Vec::from_iter(world.json(words).iter().map(|it| it["id"].as_str().unwrap().to_owned()))
    };
    let newest_first: Vec<_> = done.iter().rev().map(|it| it.id().to_string()).collect();
    assert_eq!(ids("list --state completed"), newest_first);
    assert_eq!(ids("list -Q mail"), Vec::from_iter(pending.iter().map(|it| it.id().to_string())));
    assert_eq!(ids("list --group bank"), [later.id().as_str()]);
    let counts = ["", "--task add", "-s Pending,failed", "--error fire", "--error ice", "-n 3"];
    assert_eq!(counts.map(|it| ids(&format!("list {it}")).len()), [259, 251, 8, 1, 0, 3]);

    for limit in [7, 126] {
        let (mut seen, mut after) = (Vec::new(), Some(String::new()));
        while let Some(from) = after.filter(|_| seen.len() < 20 * limit) {
            let page = world.run(&format!("list -n {limit} {from}"));
            let rows = page.lines().skip(1).filter(|line| !line.starts_with("more"));
            seen.extend(rows.map(|row| row[..36].to_owned()));
            after = page.split_once("more with").map(|(_, flag)| flag.into());
        }
        assert_eq!(seen, ids("list")[..(20 * limit).min(259)]);
    }
    world.prints(
        "list -s failed",
        &["failed huey_tests::app::fail default", "report failed: cannot save"],
    );
    world.prints("list -s expired", &["no task matches"]);
    world.refuses("list --after nonsense", "not what a page ended with");
}

fn a_task_is_shown_with_its_workflow(world: &World) {
    let parent = world.enqueue(fan_out::task(2).retries(1));
    let (failed, id) = (world.enqueue(fail::task(0)), parent.id());
    world.refuses(&format!("result {id}"), "is pending; --wait");
    world.run("--burst");
    let sum = result(&parent);

    let child = format!("child {sum} completed huey_tests::steps::sum");
    world.prints(
        &format!("show {id}"),
        &[r#"arguments {"count":2}"#, "not yet", &format!("result \"{sum}\""), &child],
    );
    let shown = &world.json(&format!("show {id}"))[0];
    assert_eq!(
        [&shown["attempts"], &shown["children"]].map(|it| it.as_array().unwrap().len()),
        [2, 4]
    );
    let member = shown["children"][1].as_str().unwrap();
    world.prints(&format!("show {member}"), &[&format!("parent {id}"), &format!("next {sum}")]);
    assert_eq!(world.run(&format!("result {sum}")), "3\n");
    world.refuses(&format!("result {}", failed.id()), "report failed: cannot save: disk on fire");
    world.refuses("show nothing", "task nothing is unknown");
}

fn consumers_sum_their_figures(world: &World) {
    let long_ago = SystemTime::now() - HOUR;
    world.huey.enqueue_all((0..20).map(|n| add::task(n, n).queue("idle").priority(1))).unwrap();
    world.enqueue(add::task(0, 0).queue("idle").eta(long_ago));
    let _consumers =
        [world.consumer("-Q default -w 2"), world.consumer("-Q default -k process -n")];
    world.huey.enqueue_all((0..196).map(|n| traced::task(n).eta(long_ago))).unwrap();
    world.enqueue(fail::task(0).retries(1));
    world.enqueue(controlled::task("now".into(), 1));

    let outcomes = [Outcome::Completed, Outcome::Retried, Outcome::Postponed, Outcome::Failed];
    let activity = eventually("every outcome to be counted", || {
        Some(world.huey.activity(HOUR).unwrap())
            .filter(|it| outcomes.map(|outcome| it.total.count(outcome)) == [197, 1, 1, 1])
    });
    assert_eq!(activity.total.error_rate, 0.01);
    assert_eq!(activity.periods.iter().flat_map(|it| it.outcomes.values()).sum::<u64>(), 200);
    assert_eq!(world.huey.activity(24 * HOUR).unwrap().total.outcomes, activity.total.outcomes);
    let figures = &activity.tasks[traced::DEF.name()];
    assert!(figures.run.unwrap().p50 > 0.0028 && figures.wait.unwrap().p50 > 3400.0, "{figures:?}");

    let by =
        |lines: Vec<Value>, name: &str| lines.into_iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(
        by(world.json("tasks"), fail::DEF.name())["outcomes"],
        json!({"failed": 1, "retried": 1})
    );
    world.prints("tasks", &["huey_tests::app::fail(succeeds_on) default 0 1 1 100%"]);
    assert_eq!(world.json("events").len(), 53);
    world.prints("events", &["retried huey_tests::app::fail"]);

    let held = world.enqueue(hold::task("gate".into()));
    until("the running task to show", || world.huey.running(9).unwrap().len() == 1);
    world.prints("stats", &[&format!("{} huey_tests::app::hold", held.id()), "idle 21 1 h 0"]);
    let idle = by(world.json("stats")[0]["by_queue"].as_array().unwrap().clone(), "idle");
    assert!(idle["oldest"].as_f64().unwrap() > 3590.0, "{idle}");
    assert_eq!(world.json("workers").iter().map(|it| it["busy"].as_u64().unwrap()).sum::<u64>(), 1);
    world.prints("workers", &["/2 thread default yes", "/1 process default no"]);
}

#[test]
fn a_burst_leaves_its_figures_unless_they_are_switched_off() {
    let world = World::new();
    for (is_on, expected) in [(false, 0), (true, 3)] {
        world.enqueue_numbers(3);
        let huey = world.builder().statistics(is_on).build().unwrap();
        huey_consumer::Consumer::new(&huey).burst(true).spawn().unwrap().wait().unwrap();
        assert_eq!(
            huey.activity(Duration::from_secs(300)).unwrap().total.count(Outcome::Completed),
            expected
        );
    }
}

#[test]
fn task_data_cannot_control_the_terminal() {
    let (world, trick) = (World::new(), "\u{1b}[2J\u{9b}\u{202e}\r\n");
    let id = world.enqueue(echo::task(json!(trick)).header("note", trick)).id().clone();
    world.enqueue(huey_tests::steps::unless_open::task(0, trick.into()));
    world.run("--burst");
    for words in ["list".into(), "list --json".into(), format!("show {id}"), format!("result {id}")]
    {
        let printed = world.run(&words);
        assert!(
            printed.contains("[2J") && !printed.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']),
            "{printed:?}"
        );
    }
    assert_eq!(world.json(&format!("result {id}")), [trick]);
}

#[test]
fn an_unused_instance_has_a_rate_of_plain_zero() {
    World::new().prints("stats --json", &[r#""per_minute":0.0,"#]);
}
