//! Every page and every change, and who may see and make them.

use huey::{Huey, TaskState};
use huey_consumer::Dashboard;
use huey_test_support::browser::Browser;
use huey_test_support::http::{get, send};
use huey_test_support::servers::Server;
use huey_test_support::until;
use huey_tests::app::{add, echo, hold};
use huey_tests::steps::unless_open;
use serde_json::json;

use super::{FORM, mount, post, serve};
use crate::world::{World, failure, result};

const PAGES: [&str; 8] =
    ["", "overview?hours=168", "tasks", "failures", "figures", "schedule", "consumers", "flow"];
const SCRIPT: &str = "\"'><script>alert(1)<script>";

on_storages!(shared: every_page_shows_task_data_as_text, every_change_is_made);

fn every_page_shows_task_data_as_text(world: &World) {
    let (_dashboard, url) = serve(world, "");
    PAGES.iter().for_each(|page| assert_eq!(get(&format!("{url}{page}")).status, 200));

    let call =
        || unless_open::task(1, SCRIPT.into()).queue(SCRIPT).group(SCRIPT).header(SCRIPT, SCRIPT);
    let _consumer = world.consumer("-w 2");
    failure(&world.enqueue(call().id(SCRIPT)));
    world.enqueue(hold::task(SCRIPT.into()).lock(SCRIPT));
    world
        .huey
        .schedule()
        .save(huey::Entry::new(SCRIPT, call(), huey::Rule::cron("0 3 * * *")))
        .unwrap();
    world.huey.revoke(SCRIPT, huey::Revocation::UntilRestored).unwrap();
    world.huey.pause(SCRIPT).unwrap();
    until("the running task to show", || world.huey.running(1).unwrap().len() == 1);

    let encoded = "%22%27%3E%3Cscript%3Ealert(1)%3Cscript%3E";
    let more = [
        "task?id=",
        "task?id=no",
        "entry?name=",
        "edit-entry?name=",
        "tasks?entry=",
        "flow?done=hold&count=1&what=",
        "tasks?task=",
        "tasks?pattern=",
        "confirm?do=purge&queue=",
    ]
    .map(|it| format!("{it}{encoded}"));
    for page in PAGES.into_iter().chain(more.iter().map(String::as_str)) {
        let text = get(&format!("{url}{page}")).text;
        assert!(text.contains("&lt;script&gt;") && !text.contains("<script>"), "{page}: {text}");
    }
}

fn every_change_is_made(world: &World) {
    let ((_dashboard, url), huey) = (serve(world, ""), &world.huey);
    let change = |form: &str, word: &str| {
        let reply = post(&url, form);
        assert_eq!(reply.status, 303, "{form}: {}", reply.text);
        let page = get(&format!("{url}{}", reply.headers["location"].to_str().unwrap())).text;
        assert!(page.contains(word), "{form}: {page}");
    };
    let gates =
        ["gate 1", "gate 2", "door"].map(|gate| world.enqueue(unless_open::task(1, gate.into())));
    world.run("--burst");
    assert_eq!(get(&format!("{url}failures")).text.matches("Retry all").count(), 1);
    change("do=retry-all&pattern=gate+…+is+shut", "Enqueued 2 tasks");
    assert_eq!(
        gates.each_ref().map(|it| it.record().unwrap().state),
        [TaskState::Pending, TaskState::Pending, TaskState::Failed]
    );
    let id = gates[2].id();
    for (action, word) in [
        ("retry", "Enqueued 1"),
        ("revoke", "Revoked 1"),
        ("restore", "Enqueued 1"),
        ("restore", "Nothing was left"),
    ] {
        change(&format!("do={action}&id={id}"), word);
    }
    world.run("schedule add sums add [1,2] --every 1h -Q mail");
    change("do=run&name=sums", "Enqueued 1 task");
    assert!(get(&format!("{url}confirm?do=purge&queue=default")).text.contains("Delete 3 tasks?"));
    change("do=purge&queue=default", "Deleted 3 tasks");
    change("do=revoke-all&state=pending", "Revoked 1 task");

    let _guard = huey.lock("x").try_acquire().unwrap().unwrap();
    change("do=unlock&name=x", "The lock is free");
    assert!(!huey.lock("x").is_locked().unwrap());
    let switches = |huey: &Huey| {
        let is_disabled = !huey.schedule().get("sums").unwrap().unwrap().enabled;
        [
            is_disabled,
            huey.paused_queues().unwrap() == ["sums"],
            huey.held_groups().unwrap() == ["sums"],
            huey.is_revoked("sums").unwrap(),
        ]
    };
    for (actions, expected) in [
        (["disable", "pause", "hold", "revoke-name"], true),
        (["enable", "resume", "release", "restore-name"], false),
    ] {
        actions
            .iter()
            .for_each(|action| change(&format!("do={action}&name=sums"), "role=\"status\""));
        assert_eq!(switches(huey), [expected; 4]);
    }
    assert_eq!(post(&url, "do=explode").status, 400);
}

#[test]
fn strangers_and_other_sites_are_refused() {
    let world = World::new();
    world.refuses("dashboard --listen 0.0.0.0:0", "set HUEY_DASHBOARD_PASSWORD");
    let (_dashboard, url) = serve(&world, "--password s3cret --allow-host Queue.Example.com");
    let status = |headers: &[(&str, &str)]| send("GET", &url, headers, "").unwrap().status;
    let [bearer, basic, wrong] =
        ["Bearer s3cret", "Basic YW5uOnMzY3JldA==", "Bearer s3cre"].map(|it| ("authorization", it));
    assert_eq!([&[][..], &[wrong], &[bearer], &[basic]].map(status), [401, 401, 200, 200]);
    let hosts = [
        "queue.example.com:443",
        "localhost",
        "[::1]:80",
        "evil.example.com",
        "127.0.0.1.evil.example.com",
    ];
    assert_eq!(hosts.map(|host| status(&[bearer, ("host", host)])), [200, 200, 200, 403, 403]);

    let pause = |header| {
        send(
            "POST",
            &format!("{url}act"),
            &[FORM, bearer, header],
            "do=pause&name=mail&back=//evil.example.com",
        )
        .unwrap()
    };
    for header in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("accept", "*/*"),
    ] {
        assert_eq!(pause(header).status, 403, "{header:?}");
    }
    assert_eq!(
        send("GET", &format!("{url}act?do=pause&name=mail"), &[bearer], "").unwrap().status,
        405
    );
    assert!(world.huey.paused_queues().unwrap().is_empty());
    assert_eq!(
        pause(("origin", url.trim_end_matches('/'))).headers["location"],
        "overview?done=pause&count=1&what=mail"
    );

    let (mut read_only, url) = serve(&world, "--read-only");
    assert_eq!(post(&url, "do=resume&name=mail").status, 403);
    let page = get(&url);
    assert!(page.text.contains("paused") && !page.text.contains("method=\"post\""));
    assert!(
        page.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'")
    );
    read_only.stop();
}

#[test]
fn encrypted_arguments_are_shown_only_when_asked_for() {
    let world = World::new();
    let huey = world.builder().secret("s3cret").encrypt(true).build().unwrap();
    let _consumer = huey_consumer::Consumer::new(&huey).queues(["default"]).spawn().unwrap();
    let done = huey.enqueue(echo::task(json!("4111-1111")).header("card", "4111-1111")).unwrap();
    huey.enqueue(echo::task(json!("4111-1111")).queue("later")).unwrap();
    result(&done);
    let (_runtime, url) = mount(Dashboard::new(&huey).router());
    let page = format!("task?id={}", done.id());
    let shown = |page: &str| get(&format!("{url}/{page}")).text.matches("4111-1111").count();
    assert_eq!(["tasks", &page, &format!("{page}&reveal=1")].map(shown), [0, 0, 3]);
}

#[test]
#[ignore = "needs Chromium; scripts/test runs it"]
fn a_failed_task_is_found_and_retried_in_a_browser() {
    let world = World::new();
    let _consumer = world.consumer("");
    let gate =
        "<script>document.title = 'run'</script><img src=x onerror=\"document.title = 'run'\">";
    let handle = world.enqueue(unless_open::task(7, gate.into()));
    failure(&handle);
    let router = || Dashboard::new(&world.huey).router();
    let (_runtime, url) =
        mount(axum::Router::new().nest("/a/b", router()).nest_service("/admin/queue", router()));
    assert_eq!(get(&format!("{url}/admin/queue/")).status, 200);
    assert_eq!(get(&format!("{url}/a/b")).headers["location"], "./b/overview");

    let browser = Browser::start();
    browser.open(&format!("{url}/admin/queue"));
    browser.click("Failures");
    browser.await_text("main td", gate);
    browser.click(unless_open::DEF.name());
    browser.await_text("#arguments", "<script>document.title = 'run'</script>");
    assert_eq!(
        browser.evaluate("[document.scripts.length, document.images.length]"),
        json!([1, 1])
    );

    // The queue is paused until the page has loaded, so only the page's own refresh can show that
    // the task has completed.
    std::fs::create_dir(world.path("<script>document.title = 'run'<")).unwrap();
    world.open(gate);
    world.huey.pause("default").unwrap();
    browser.click("Retry");
    browser.await_text("#state", "pending");
    world.huey.resume("default").unwrap();
    browser.await_text("#state", "completed");
    browser.await_text("#result", "7");
    assert_ne!(browser.evaluate("document.title"), "run");

    let other = world.enqueue(add::task(20, 22));
    browser.press(&format!("/{}\n", other.id()));
    browser.await_text("#result", "42");
    let background = || browser.evaluate("getComputedStyle(document.body).backgroundColor");
    let before = background();
    browser.click("◐");
    assert_ne!(background(), before);
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn a_page_says_that_the_storage_is_away() {
    let server = Server::redis();
    let world = World::on(&server.url);
    let (_dashboard, url) = serve(&world, "");
    server.crash();
    let page = get(&url);
    assert!(
        page.status == 503
            && page.text.contains("The storage does not answer")
            && page.text.contains("data-live")
    );
    server.restart();
    assert_eq!(get(&url).status, 200);
}
