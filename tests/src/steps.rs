//! Tasks for retries, revocation and workflows.

use std::time::Duration;

use anyhow::Context as _;
use huey::{Context, Control, Failure, TaskDef, TaskId, chord, task};

use crate::app::{add, note, scene};

pub const ALL: [&TaskDef; 13] = [
    controlled::DEF,
    double::DEF,
    sum::DEF,
    tally::DEF,
    handle::DEF,
    fan_out::DEF,
    enqueues_chord::DEF,
    unless_open::DEF,
    reports::DEF,
    awaits_cancel::DEF,
    header::DEF,
    traced::DEF,
    closes::DEF,
];

/// Returns the `Control` that `how` names, until it has run `times` times.
#[task]
pub fn controlled(ctx: &Context, how: String, times: usize) -> anyhow::Result<u32> {
    if ctx.huey().handle::<()>(ctx.id()).record()?.attempts.len() >= times {
        return Ok(ctx.attempt());
    }
    let soon = Duration::from_millis(100);
    Err(match how.as_str() {
        "now" => Control::retry(),
        "later" => Control::retry_in(soon),
        "at" => Control::retry_at(std::time::SystemTime::now() + soon),
        "fail" => Control::fail(std::io::Error::other("no such user")),
        _ => Control::cancel(),
    })
    .context("controlling")
}

#[task]
pub async fn double(n: i64) -> i64 {
    2 * n
}

#[task]
pub fn sum(numbers: Vec<i64>) -> i64 {
    numbers.iter().sum()
}

#[task]
pub fn tally(outcomes: Vec<Result<i64, Failure>>) -> Vec<String> {
    outcomes
        .iter()
        .map(|it| it.as_ref().map_or_else(|it| format!("{:?}", it.kind()), i64::to_string))
        .collect()
}

#[task]
pub fn handle(ctx: &Context, failure: Failure, name: String) {
    scene(ctx).note(format_args!("{name} handled {failure:#}"));
}

/// Enqueues a note and a chord, and then fails unless this is its last attempt.
#[task]
pub fn fan_out(ctx: &Context, count: i64) -> anyhow::Result<TaskId> {
    ctx.enqueue(note::task("follow-up".into()))?;
    let total = ctx.enqueue(chord(add::map((0..count).map(|n| (n, 1)))).then(sum::piped()))?;
    anyhow::ensure!(ctx.is_last_attempt(), "not yet");
    Ok(total.id().clone())
}

/// Enqueues a chord at once, and not as a follow-up. Its callback has the id "total".
#[task]
pub fn enqueues_chord(ctx: &Context, count: i64) -> huey::Result<()> {
    let members = add::map((0..count).map(|n| (n, 0)));
    ctx.huey().enqueue(chord(members).then(sum::piped()).id("total")).map(drop)
}

#[task]
pub fn unless_open(ctx: &Context, n: i64, gate: String) -> anyhow::Result<i64> {
    anyhow::ensure!(scene(ctx).is_open(&gate), "{gate} is shut");
    Ok(n)
}

#[task]
pub fn reports(ctx: &Context) {
    (0..=5000).for_each(|done| ctx.progress(done, 10_000, "first half"));
    scene(ctx).await_gate("gate");
    ctx.progress(10_000, 10_000, "done");
}

#[task]
pub async fn awaits_cancel(ctx: &Context) {
    scene(ctx).note("start");
    ctx.cancelled().await;
}

#[task]
pub fn header(ctx: &Context, name: String) -> Option<String> {
    ctx.header(&name).map(Into::into)
}

/// Takes a few milliseconds, so that killing a consumer interrupts some of these tasks.
#[task]
pub fn traced(ctx: &Context, n: i64) -> i64 {
    scene(ctx).note("step");
    std::thread::sleep(Duration::from_millis(3));
    n + 1
}

/// A chord's callback. It enqueues a follow-up, so a test can count how often it completed.
#[task]
pub fn closes(ctx: &Context, numbers: Vec<i64>, name: String) -> huey::Result<i64> {
    ctx.enqueue(note::task(name).queue("unserved"))?;
    Ok(numbers.iter().sum())
}
