//! Editing the schedule and the limits.

use huey::{Entry, Missed, Rule};
use huey_test_support::until;
use huey_tests::app::add;
use huey_tests::flow::three_at_once;

use super::{Page, serve};
use crate::world::{HOUR, World};

on_storages!(shared:
    an_entry_is_added_edited_and_removed,
    schedule_edit_changes_only_what_is_given,
    a_limit_is_changed_and_a_group_held_for_a_time,
);

fn an_entry_is_added_edited_and_removed(world: &World) {
    let (_dashboard, url) = serve(world, "");
    let stored = || world.huey.schedule().get("weekly").unwrap();
    let form = Page::get(&url, "schedule").follow("Add an entry");
    let typed = "name=weekly&task=add&args=[1,2]&kind=rrule&rule=FREQ%3DWEEKLY%3BBYDAY%3DTU%3BBYHOUR%3D9&tz=Asia/Tokyo&queue=mail";
    form.submit("Save", &format!("{typed}&preview=1"))
        .shows(&["09:00:00 JST", "Nothing has been saved yet"]);
    form.submit("Save", &typed.replace("[1,2]", "[1]")).shows(&["wrong arguments", "FREQ=WEEKLY"]);
    form.submit("Save", "name=a&task=add&args=[1,2]&kind=at&rule=2020-01-31&preview=1")
        .shows(&["fires at once"]);
    assert!(stored().is_none());
    let page = form.submit("Save", typed);
    page.shows(&["The entry is added: weekly", "Queue mail", "09:00:00 JST", "\"b\": 2"]);
    form.submit("Save", typed).shows(&["there is already an entry"]);

    // Someone else changes the queue while the form is open.
    let form = page.follow("Edit");
    world.run("schedule edit weekly --queue reports");
    let typed = typed.replace(
        "name=weekly&task=add&args=[1,2]",
        &format!("task={}&args=[3,4]", add::DEF.name()),
    );
    let page = form.submit("Save", &format!("{typed}&missed=once&skip_overlap=on"));
    page.shows(&["The entry is saved", "Queue reports", "A run is skipped", "\"b\": 4"]);

    world.enqueue(add::task(5, 6));
    page.submit("Run now", "")
        .follow("1 run")
        .shows(&["1 task from the schedule entry weekly", "\"b\":4"]);
    page.follow("Remove…").submit("Remove", "").shows(&["The entry is removed: weekly"]);
    assert!(stored().is_none());
    Page::get(&url, "entry?name=weekly").shows(&["There is no such entry"]);
}

fn schedule_edit_changes_only_what_is_given(world: &World) {
    let schedule = world.huey.schedule();
    let call = add::task(1, 2).queue("mail").retries(3).header("tenant", "7");
    let entry = Entry::new("sums", call, Rule::cron("0 3 * * *").tz("Europe/Berlin"));
    schedule
        .save(entry.missed(Missed::Skip).skip_overlap(true).jitter(HOUR).enabled(false))
        .unwrap();
    let mut expected = world.json("schedule get sums").remove(0);

    world.run("schedule edit sums --cron @daily --priority 4");
    expected["rule"]["cron"] = "@daily".into();
    expected["options"]["priority"] = 4.into();
    assert_eq!(world.json("schedule get sums")[0], expected);
    world.run("schedule edit sums --args [5,6] --tz UTC --skip-overlap=false --jitter 0");
    expected["args"] = serde_json::json!({"a": 5, "b": 6});
    expected["rule"]["tz"] = "UTC".into();
    expected.as_object_mut().unwrap().retain(|name, _| name != "skip_overlap" && name != "jitter");
    assert_eq!(world.json("schedule get sums")[0], expected);
    world.refuses("schedule edit sums --args [5]", "wrong arguments");
    world.refuses("schedule edit nothing --every 1h", "there is no schedule entry");
    assert_eq!(world.json("schedule get sums")[0], expected);

    let reset = [
        "replaced the entry sums",
        "queue (was mail)",
        "retries (was 3)",
        "missed (was skip)",
        "enabled (was false)",
    ];
    world.prints("schedule add sums add [1,2] --every 1h", &reset);
}

fn a_limit_is_changed_and_a_group_held_for_a_time(world: &World) {
    let (_dashboard, url) = serve(world, "");
    let limit = world.huey.limit(three_at_once::DEF.name());
    let page = Page::get(&url, "flow").submit("Set", "number=0");
    assert_eq!(limit.usage().unwrap().concurrency, Some(0));
    page.shows(&["0 at once (changed)"])
        .submit("Set", "number=-1")
        .shows(&["the field \"number\" is wrong"]);
    page.submit("Unset", "").shows(&["3 at once"]).lacks("(changed)");

    world.refuses("limits set per_host --concurrency 0", "has a limit for each host");
    page.submit("Hold", "for=3h").shows(&["The group is held: twitter-api", "(in 3 h)"]);
    world.prints("groups", &["held 0 until", "(in 3 h)"]);
    world.huey.hold_group("twitter-api", None).unwrap();
    Page::get(&url, "flow").shows(&["until it is released"]);
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn redbeat_s_runs_are_listed_and_its_entries_can_be_edited_once_they_are_moved() {
    let world = World::new();
    let (_dashboard, url) = serve(&world, "");
    world
        .huey
        .schedule()
        .save(Entry::new("sums", add::task(1, 2), Rule::every(HOUR / 3600)))
        .unwrap();
    let redbeat = format!(
        "--redbeat {} --redbeat-prefix {}:",
        huey_test_support::servers::shared_redis(),
        world.name
    );
    world.run(&format!("schedule move --to redbeat --delete {redbeat}"));
    let mut consumer = world.consumer(&redbeat);
    until("a run", || !world.json("list --entry sums --state completed").is_empty());
    consumer.stop();
    Page::get(&url, "tasks?entry=sums")
        .follow(add::DEF.name())
        .follow("sums")
        .shows(&["from the schedule entry sums"]);

    world.run(&format!("schedule move --to built-in --delete {redbeat}"));
    Page::get(&url, "schedule").follow("sums").follow("Edit").shows(&["Edit sums", "1s"]);
}
