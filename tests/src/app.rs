//! The application under test. Its tasks write what they do to a ledger outside the queue.
//!
//! Consumers find their settings in `TEST_*` variables; a test builds its own instance with
//! [`builder`].

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, process, thread};

use anyhow::{Context as _, bail};
use huey::{Builder, Context, Entry, Huey, Missed, Rule, Worker, task};
use serde_json::Value;

/// A test's directory. It holds the ledger, and a file for each gate that the test has opened.
pub struct Scene(pub PathBuf);

impl Scene {
    /// Appends a line: the process id, the time in microseconds, and the words.
    pub fn note(&self, words: impl std::fmt::Display) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros();
        let ledger = File::options().append(true).create(true).open(self.0.join("ledger"));
        ledger.unwrap().write_all(format!("{} {now} {words}\n", process::id()).as_bytes()).unwrap();
    }

    pub fn is_open(&self, gate: &str) -> bool {
        // Once the test has ended and its directory has gone, nothing should wait any longer.
        self.0.join(format!("{gate}.open")).exists() || !self.0.exists()
    }

    pub fn await_gate(&self, gate: &str) {
        while !self.is_open(gate) {
            thread::sleep(POLL);
        }
    }
}

const POLL: Duration = Duration::from_millis(5);

pub fn scene(ctx: &Context) -> &Scene {
    ctx.state()
}

pub fn builder(name: &str, url: &str, directory: &Path) -> Builder {
    let tasks = [
        add::DEF,
        echo::DEF,
        note::DEF,
        dawdle::DEF,
        hold::DEF,
        hold_async::DEF,
        watchful::DEF,
        fail::DEF,
        panics::DEF,
        abort::DEF,
        segfault::DEF,
        hog::DEF,
        spawn_sleeper::DEF,
        nested::DEF,
        elsewhere::DEF,
        greet::DEF,
        ticked::DEF,
        overdue::DEF,
        overdue_async::DEF,
        overdue_watchful::DEF,
    ];
    Huey::builder(name).storage(url).state(Scene(directory.into())).tasks(
        tasks
            .into_iter()
            .chain(crate::steps::ALL)
            .chain(crate::flow::ALL)
            .chain(crate::coded::ALL)
            .chain(crate::durable::ALL)
            .chain(crate::durable_edges::ALL)
            .chain(crate::graphs::ALL)
            .chain(crate::ledgers::ALL)
            .chain(crate::excessive::ALL)
            .chain(crate::loads::ALL)
            .chain(crate::related::ALL)
            .chain(crate::wrapped::ALL),
    )
}

pub fn huey() -> anyhow::Result<Huey> {
    let var = |name: &str| env::var(name).with_context(|| format!("{name} is not set"));
    let directory = PathBuf::from(var("TEST_DIRECTORY")?);
    let mut builder = builder(&var("TEST_NAME")?, &var("TEST_URL")?, &directory);
    if let Ok(secret) = var("TEST_SECRET") {
        builder = builder.secrets(secret.split(','));
    }
    for variant in var("TEST_VARIANT").unwrap_or_default().split_whitespace() {
        builder = match variant {
            "newer" => builder.tasks([note::DEF, newer::greet::DEF, newer::added::DEF]),
            "periodic" => builder.tasks([note::DEF, every_second::DEF, cron_second::DEF]),
            "sqlx" => crate::pooled::serve(builder, var("TEST_URL")?),
            "accept-unsigned" => builder.accept_unsigned(true),
            "encrypt" => builder.encrypt(true).compress(true),
            "no-tasks" => builder.tasks([]),
            "same-name" => builder.tasks([greet::DEF, newer::greet::DEF]),
            "bad-cron" => {
                builder.schedule(Entry::new("leap", add::task(1, 2), Rule::cron("0 0 30 2 *")))
            }
            "static-a" | "static-b" => {
                let entry = Entry::new(
                    variant,
                    ticked::task(variant.into()),
                    Rule::every(Duration::from_secs(1)),
                );
                builder.schedule(entry.missed(Missed::CatchUp(1000)))
            }
            "after-task" => {
                builder.after_task(|ctx, it| scene(ctx).note(format_args!("after {}", it.is_ok())))
            }
            "middleware" => builder.middleware(crate::wrapped::outer),
            "hooks" => builder.on_worker_start(start_hook).on_worker_stop(stop_hook),
            "listeners" => listen(builder, directory.clone()),
            "bad-init" => builder.init(|| File::open("/no/such/settings").context("no settings")),
            other => bail!("there is no variant {other}"),
        };
    }
    Ok(builder.build()?)
}

fn listen(builder: Builder, directory: PathBuf) -> Builder {
    let (events, failures) = (Scene(directory.clone()), Scene(directory));
    builder
        .on_event(move |event| events.note(format_args!("event {:?}", event.kind)))
        .on_final_failure(move |it| {
            failures.note(format_args!("final {:?}", it.failure.as_ref().unwrap().kind()))
        })
}

fn start_hook(worker: &Worker) -> Result<(), Box<dyn std::error::Error>> {
    let scene: &Scene = worker.state();
    // The file is removed, so that only one hook hangs.
    if std::fs::remove_file(scene.0.join("hook-hangs")).is_ok() {
        scene.await_gate("hook");
    }
    if scene.0.join("hook-fails").exists() {
        scene.note("hook failed");
        return Err("the hook says no".into());
    }
    scene.note(format_args!("worker {} started", worker.number()));
    Ok(())
}

fn stop_hook(worker: &Worker) -> Result<(), Box<dyn std::error::Error>> {
    worker.state::<Scene>().note(format_args!("worker {} stopped", worker.number()));
    Ok(())
}

#[task(aliases = ["tasks.add"])]
pub fn add(a: i64, b: i64) -> i64 {
    a + b
}

#[task]
pub async fn echo(value: Value) -> Value {
    println!("a task may print");
    value
}

#[task]
pub fn note(ctx: &Context, words: String) {
    scene(ctx).note(words);
}

#[task]
pub fn dawdle(millis: u64) {
    thread::sleep(Duration::from_millis(millis));
}

/// Runs until its gate opens, and returns the id of the process that ran it.
#[task]
pub fn hold(ctx: &Context, gate: String) -> u32 {
    scene(ctx).note(format_args!("start {gate}"));
    scene(ctx).await_gate(&gate);
    scene(ctx).note(format_args!("end {gate}"));
    process::id()
}

#[task]
pub async fn hold_async(ctx: &Context, gate: String) {
    scene(ctx).note(format_args!("start {gate}"));
    while !scene(ctx).is_open(&gate) {
        tokio::time::sleep(10 * POLL).await;
    }
    scene(ctx).note(format_args!("end {gate}"));
}

/// Like `hold`, but returns early when it is cancelled.
#[task]
pub fn watchful(ctx: &Context, gate: String) -> bool {
    scene(ctx).note(format_args!("start {gate}"));
    while !ctx.is_cancelled() && !scene(ctx).is_open(&gate) {
        thread::sleep(POLL);
    }
    scene(ctx).note(format_args!("cancelled {}", ctx.is_cancelled()));
    ctx.is_cancelled()
}

#[task(timeout = "300ms")]
pub fn overdue(ctx: &Context, gate: String) {
    hold(ctx, gate);
}

#[task(timeout = "300ms")]
pub async fn overdue_async(ctx: &Context, gate: String) {
    hold_async(ctx, gate).await;
}

#[task(timeout = "300ms")]
pub fn overdue_watchful(ctx: &Context) -> bool {
    assert!(ctx.time_left().unwrap() <= Duration::from_millis(300));
    watchful(ctx, "never".into())
}

/// Fails until it is on attempt `succeeds_on`.
#[task]
pub fn fail(ctx: &Context, succeeds_on: u32) -> anyhow::Result<u32> {
    scene(ctx).note(format_args!("attempt {} last={}", ctx.attempt(), ctx.is_last_attempt()));
    if ctx.attempt() == succeeds_on {
        return Ok(succeeds_on);
    }
    Err(std::io::Error::other("disk on fire")).context("cannot save").context("report failed")
}

#[task]
pub fn panics() {
    panic!("out of cheese");
}

#[task]
pub fn abort(ctx: &Context) {
    scene(ctx).note("abort");
    process::abort();
}

#[task]
pub fn segfault(ctx: &Context) {
    scene(ctx).note("segfault");
    loop {
        // Rust's own handler for stack overflows swallows the first signal.
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::SEGV)
            .unwrap();
    }
}

/// Takes memory and never gives it back.
#[task]
pub fn hog(megabytes: usize) -> u32 {
    std::hint::black_box(vec![1_u8; megabytes << 20].leak());
    process::id()
}

#[task]
pub fn spawn_sleeper(ctx: &Context) -> std::io::Result<()> {
    let mut sleeper = process::Command::new("sleep").arg("120").spawn()?;
    scene(ctx).note(format_args!("sleeper {}", sleeper.id()));
    sleeper.wait().map(drop)
}

/// Enqueues through the application's own function, as code without a context would.
#[task]
pub fn nested(words: String) -> anyhow::Result<()> {
    huey()?.enqueue(note::task(words))?;
    Ok(())
}

/// Enqueues to an instance that has the application's name and another storage.
#[task]
pub fn elsewhere(ctx: &Context, url: String) -> huey::Result<()> {
    let other = Huey::builder(ctx.huey().name()).storage(url).build()?;
    other.enqueue(add::task(1, 2)).map(drop)
}

#[task(every = "1s")]
pub fn every_second(ctx: &Context) {
    scene(ctx).note("every");
}

#[task(cron = "* * * * * *", tz = "Europe/Berlin")]
pub fn cron_second(ctx: &Context) {
    scene(ctx).note("cron");
}

/// Notes the time of the tick that enqueued it, in microseconds.
#[task(aliases = ["tasks.ticked"])]
pub fn ticked(ctx: &Context, name: String) {
    let tick = ctx.tick().unwrap().duration_since(UNIX_EPOCH).unwrap();
    scene(ctx).note(format_args!("{name} {}", tick.as_micros()));
}

#[task(name = "greet")]
pub fn greet(who: u32) -> String {
    format!("hello, number {who}")
}

/// The application after a deploy.
pub mod newer {
    use super::*;

    #[task(name = "greet")]
    pub fn greet(who: String) -> String {
        format!("hello, {who}")
    }

    #[task]
    pub fn added() -> u32 {
        process::id()
    }
}
