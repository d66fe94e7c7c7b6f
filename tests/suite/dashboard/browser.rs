//! What only a browser shows: double clicks, refreshes, and a TLS proxy.

use huey::{Entry, Rule};
use huey_test_support::browser::Browser;
use huey_test_support::certificates::Certificates;
use huey_test_support::servers::{Server, free_port};
use huey_test_support::until;
use huey_tests::app::{add, echo};
use rustix::process::Signal;
use serde_json::json;

use super::serve;
use crate::world::{HOUR, World};

#[test]
#[ignore = "needs Chromium; scripts/test runs it"]
fn a_double_click_changes_one_thing_and_the_banner_names_it() {
    let world = World::new();
    let handles = world.huey.enqueue_all((0..3).map(|n| add::task(n, n))).unwrap();
    world.huey.schedule().save(Entry::new("sums", add::task(1, 2), Rule::every(HOUR))).unwrap();
    let (_dashboard, url) = serve(&world, "");
    let browser = Browser::start();

    browser.open(&format!("{url}tasks?state=pending"));
    browser.click_twice("td button", 300);
    browser.await_text(
        "#outcome",
        &format!("Revoked 1 task: {} {}", add::DEF.name(), handles[0].id()),
    );
    until("the banner to go", || browser.evaluate("document.getElementById('outcome')").is_null());
    assert_eq!(world.huey.stats().unwrap().revoked, 1);

    for (button, outcome) in [
        ("first-child", "Enqueued 1 task of the entry: sums"),
        ("last-child", "The entry is disabled: sums"),
    ] {
        browser.open(&format!("{url}schedule?prefix=sums"));
        browser.click_twice(&format!("td form:{button} button"), 300);
        browser.await_text("#outcome", outcome);
    }
    let entry = world.huey.schedule().get("sums").unwrap().unwrap();
    assert_eq!((entry.total_run_count, entry.enabled), (1, false));
}

#[test]
#[ignore = "needs Chromium; scripts/test runs it"]
fn a_refresh_keeps_the_scroll_position_and_says_when_the_server_is_away() {
    let world = World::new();
    let handle = world.enqueue(echo::task(json!(Vec::from_iter(0..200))));
    let port = free_port();
    let start = |password| {
        world
            .spawn(&mut world.command(&format!("dashboard --listen {port} --password {password}")))
            .ready()
    };
    let mut dashboard = start("old");
    let browser = Browser::start();
    browser.open(&format!("http://ann:old@127.0.0.1:{port}/task?id={}", handle.id()));
    browser.evaluate("document.getElementById('arguments').scrollTop = 500");
    handle.revoke().unwrap();
    browser.await_text("#state", "revoked");
    assert_eq!(browser.evaluate("document.getElementById('arguments').scrollTop"), 500);

    dashboard.signal(Signal::STOP);
    browser.await_text("#live", "Offline");
    dashboard.signal(Signal::CONT);
    browser.await_text("#live", "Live");
    dashboard.stop();
    browser.await_text("#live", "Offline");

    // A headless browser has no dialog for a password, so it leaves the page and shows nothing.
    let _dashboard = start("new");
    until("the page to be loaded again", || {
        browser.evaluate("document.getElementById('live')").is_null()
    });
}

#[test]
#[ignore = "needs Chromium and nginx; scripts/test runs it"]
fn an_entry_is_added_through_a_tls_proxy() {
    let world = World::new();
    let (_dashboard, url) = serve(&world, "");
    let certificates = Certificates::make();
    let proxy = Server::tls_proxy(&certificates, &url);
    let browser = Browser::start();
    browser.open(&proxy.url);
    browser.click("Schedule");
    browser.click("Add an entry");
    for (name, text) in [
        ("name", "nightly"),
        ("task", "add"),
        ("args", "[1, 2]"),
        ("rule", "0 3 * * *"),
        ("tz", "Asia/Tokyo\n"),
    ] {
        browser.fill(name, text);
    }
    browser.await_text("#preview", "03:00:00 JST");
    browser.click("Save");
    browser.await_text("#runs", "03:00:00 JST");
    browser.click("Edit");
    browser.fill("rule", "30 4 * * *");
    browser.click("Save");
    browser.await_text("#runs", "04:30:00 JST");
    assert!(browser.evaluate("location.href").as_str().unwrap().starts_with(&proxy.url));
}
