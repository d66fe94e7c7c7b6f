//! Changing secrets under a backlog, encryption and compression.

use std::time::Duration;

use huey::internal::Core;
use huey::storage::{Place, State, Txn};
use huey::{Builder, Entry, FailureKind, Huey, Rule, TaskState, chord};
use huey_test_support::process::Process;
use huey_test_support::until;
use huey_tests::app::{add, echo, fail, hold, note};
use huey_tests::flow::reindex;
use huey_tests::steps::{reports, sum, unless_open};

use crate::world::{HOUR, World, failure, result};

on_storages!(shared: signing_is_switched_on_and_a_secret_retired_under_a_backlog);

fn with(world: &World, change: impl FnOnce(Builder) -> Builder) -> Huey {
    change(world.builder()).build().unwrap()
}

fn start(world: &World, secrets: &str, variant: &str, words: &str) -> Process {
    world.spawn(world.command(words).env("TEST_SECRET", secrets).env("TEST_VARIANT", variant))
}

fn signing_is_switched_on_and_a_secret_retired_under_a_backlog(world: &World) {
    // Store one of each kind of data, all unsigned.
    let later = || add::task(1, 1).queue("later");
    let done = world.enqueue(add::task(20, 22).keep(HOUR));
    let failed = world.enqueue(unless_open::task(7, "mended".into()));
    let total = world.enqueue(chord([add::task(1, 2), later()]).then(sum::piped()));
    let delayed = world.enqueue(later().delay(HOUR));
    world.huey.enqueue_all((0..1500).map(|n| note::task(n.to_string()).queue("later"))).unwrap();
    world.huey.value("answer").set(&42).unwrap();
    world.huey.schedule().save(Entry::new("hourly", later(), Rule::every(HOUR))).unwrap();
    world.run("--burst -Q default");
    let forged = with(world, |it| it.secret("thief"))
        .enqueue(note::task("evil".into()).queue("later"))
        .unwrap();

    let mut running = Vec::new();
    for (secrets, variant) in [("old", "accept-unsigned"), ("new,old", "encrypt")] {
        let mut consumer = start(world, secrets, variant, "-Q default").ready();
        // One task is running while `resign` signs it again, and finishes afterwards.
        let producer = if running.is_empty() {
            world.huey.clone()
        } else {
            with(world, |it| it.secret("old"))
        };
        running.push(producer.enqueue(hold::task(variant.into())).unwrap().id().clone());
        world.await_notes(&format!("start {variant}"), 1);
        let said = start(world, secrets, variant, "resign").succeeds();
        assert!(said.starts_with("signed 15") && said.contains("left 1 that"), "{said}");
        world.open(variant);
        consumer.stop();
        let again = start(world, secrets, variant, "resign --json").succeeds();
        assert_eq!(again.trim(), r#"{"resigned":0,"untrusted":1}"#);
    }

    let huey = with(world, |it| it.secret("new"));
    world.open("mended");
    assert!(huey.handle::<i64>(failed.id()).retry().unwrap());
    start(world, "new", "", "--burst").succeeds();
    assert_eq!([done, failed, total].map(|it| result(&huey.handle::<i64>(it.id()))), [42, 7, 5]);
    let numbers: Vec<usize> = world.words().iter().filter_map(|it| it.parse().ok()).collect();
    assert_eq!(numbers, Vec::from_iter(0..1500), "each runs once, in its old order");
    for id in running.iter().chain([delayed.id()]) {
        assert!(huey.record(id).unwrap().unwrap().arguments.is_some());
    }
    assert_eq!(huey.record(delayed.id()).unwrap().unwrap().state, TaskState::Scheduled);
    assert_eq!(huey.value("answer").get().unwrap(), Some(42));
    assert_eq!(huey.schedule().get("hourly").unwrap().unwrap().error, None);
    assert_eq!(failure(&huey.handle::<()>(forged.id())).kind(), FailureKind::Rejected);
}

#[test]
fn nothing_of_a_task_s_own_is_stored_in_the_clear() {
    let world = World::on("file");
    let huey = with(&world, |it| it.secret("key").encrypt(true).compress(true));
    let text = "private text";
    let piped =
        huey.enqueue(echo::task(text.into()).header("who", text).then(echo::piped())).unwrap();
    let failed = huey.enqueue(fail::task(0).retries(1)).unwrap();
    let reported = huey.enqueue(reports::task()).unwrap();
    huey.value("value").set(&text.to_owned()).unwrap();
    huey.schedule().save(Entry::new("entry", note::task(text.into()), Rule::every(HOUR))).unwrap();
    let _consumer = start(&world, "key", "encrypt", "-k process").ready();
    until("a report", || reported.progress().unwrap().is_some());
    world.open("gate");
    result(&reported);
    assert_eq!(result(&piped), text);
    assert!(format!("{:#}", failure(&failed)).contains("disk on fire"));

    // The log has everything that was ever written.
    let log = std::fs::read(world.path("tasks").join(&world.name).join("log")).unwrap();
    let log = String::from_utf8_lossy(&log);
    assert!(log.contains("huey_tests::app::echo"));
    for hidden in [text, "disk on fire", "report failed", "first half", "succeeds_on"] {
        assert!(!log.contains(hidden), "{hidden}");
    }
}

#[test]
fn an_encrypted_task_waits_for_a_consumer_with_the_secret_and_a_forged_one_frees_its_key() {
    let world = World::new();
    let huey = with(&world, |it| it.secret("key").encrypt(true));
    let kept = huey.enqueue(add::task(1, 2)).unwrap();
    assert!(world.run("--burst").contains("it is encrypted, and this instance has no secret"));
    with(&world, |it| it.secret("other").encrypt(true)).enqueue(reindex::task(1, None)).unwrap();
    start(&world, "key", "", "--burst").succeeds();
    assert_eq!((result(&kept), huey.stats().unwrap().rejected), (3, 1));
    world.await_tidy();
}

#[test]
fn compression_shrinks_what_is_stored_and_any_consumer_reads_it() {
    let world = World::new();
    let (huey, text) = (with(&world, |it| it.compress(true)), "again and ".repeat(800_000));
    let handles = huey.enqueue_all((0..4).map(|_| echo::task(text.clone().into()))).unwrap();
    let stored = huey.client().storage().list(State::Ready, "default", None, 1).unwrap();
    assert!(stored[0].task.body.len() < text.len() / 50);
    world.run("--burst -w 4");
    assert!(handles.wait(Duration::ZERO).unwrap().iter().all(|it| *it == text));
}

#[test]
fn a_message_moved_to_another_instance_is_rejected() {
    let [from, to] = [(); 2].map(|()| World::new());
    let id = with(&from, |it| it.secret("key"))
        .enqueue(note::task("moved".into()))
        .unwrap()
        .id()
        .clone();
    let task = from.huey.client().find(id.as_str()).unwrap().unwrap().task;
    to.huey.client().apply(Txn::new().push(task, Place::Now)).unwrap();
    start(&to, "key", "", "--burst").succeeds();
    assert_eq!((to.huey.stats().unwrap().rejected, to.words()), (1, vec![]));
}

#[test]
fn wrong_secrets_are_refused_and_none_is_shown() {
    use clap::Parser;

    let world = World::new();
    for (builder, expected) in [
        (world.builder().secrets(["new", " "]), "the secret is empty"),
        (world.builder().secrets([""; 0]), "the list of secrets is empty"),
        (world.builder().encrypt(true), "encryption needs a secret"),
    ] {
        assert_eq!(builder.build().unwrap_err().to_string(), expected);
    }
    world.spawn(&mut world.command("resign")).fails(1, "no secret to sign with");

    let port = huey_test_support::servers::free_port();
    let urls = [
        "postgres://a:s3cret@HOST/db",
        "redis-sentinel://:s3cret@HOST/main?sentinel_password=s3cret",
    ];
    for url in urls.map(|url| url.replace("HOST", &format!("127.0.0.1:{port}"))) {
        let huey =
            world.at(&url).secret("s3cret").enqueue_patience(Duration::ZERO).build().unwrap();
        let words = ["consumer", "-e", &url, "--redbeat", &url, "copy", "--to", &url];
        let (args, error) = (
            huey_consumer::internal::Program::parse_from(words),
            huey.enqueue(add::task(1, 2)).unwrap_err(),
        );
        let log = start(&world, "s3cret", "", &format!("-vv -e {url}")).fails(1, "refused");
        let shown = format!("{huey:?} {error} {error:?} {args:?} {log}");
        assert!(!shown.contains("s3cret"), "{shown}");
    }
}
