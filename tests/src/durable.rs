//! Tasks with checkpoints, steps, sleeps, signals and calls.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use huey::{Call, Context, Control, Error, StepOptions, TaskDef, chord, task};
use serde_json::{Value, json};

use crate::app::{add, fail, hold, note, scene};
use crate::steps::sum;

pub const ALL: [&TaskDef; 9] = [
    script::DEF,
    script_async::DEF,
    import::DEF,
    import_async::DEF,
    until_told::DEF,
    side_by_side::DEF,
    many_steps::DEF,
    collect::DEF,
    stepping_batch::DEF,
];

/// The commands of a script are separated by commas. A script that starts with `@` is read from the file that it names,
/// so that a test can change it as a deploy would.
fn commands(ctx: &Context, script: String) -> Vec<Vec<String>> {
    let file = script
        .strip_prefix('@')
        .map(|name| std::fs::read_to_string(scene(ctx).0.join(name)).unwrap());
    let words = |command: &str| command.split_whitespace().map(Into::into).collect();
    file.unwrap_or(script).split(',').map(words).collect()
}

/// A step that notes its name, and fails while the gate `fail-NAME` is open.
pub(crate) fn work(ctx: &Context, name: &str) -> Result<Value> {
    scene(ctx).note(format_args!("step {name}"));
    ensure!(!scene(ctx).is_open(&format!("fail-{name}")), "{name} has failed");
    Ok(json!(name))
}

fn seconds(text: &str) -> Duration {
    text.parse().map_or(Duration::MAX, Duration::from_secs_f64)
}

fn callee(words: &[&str]) -> Call<Value> {
    match words {
        ["add"] => Call::named(add::DEF.name(), (1, 2)),
        ["fail"] => Call::named(fail::DEF.name(), [0]),
        ["hold", gate] => Call::named(hold::DEF.name(), [gate]),
        ["id", id] => callee(&["add"]).id(*id),
        ["as", id, rest @ ..] => callee(rest).id(*id),
        ["unique"] => callee(&["hold", "unique"]).unique(true),
        ["ordered", key] => callee(&["add"]).ordered_key(*key).sequence("scripts"),
        ["halting", rest @ ..] => callee(rest).ordered_key("key").halt_on_failure(true),
        words => script::task(words.join(" ").replace(';', ",")),
    }
}

fn run_command(ctx: &Context, words: &[&str]) -> Result<Value> {
    Ok(match *words {
        ["step", name] => ctx.step(name, || work(ctx, name))?,
        ["retried", name, delay] => {
            let step =
                StepOptions::new(name).retries(2).retry_delay(seconds(delay)).retry_backoff(2.0);
            ctx.step(step, || work(ctx, name))?
        }
        ["fatal"] => ctx.step(StepOptions::new("fatal").retries(5), || -> Result<Value> {
            scene(ctx).note("step fatal");
            bail!(Control::fail("no use"))
        })?,
        ["keyed", name] => ctx.step_with(name, |step| {
            scene(ctx).note(format_args!("key {}", step.key()));
            work(ctx, name)
        })?,
        ["held", gate] => ctx.step(gate, || anyhow::Ok(json!(hold(ctx, gate.into()))))?,
        ["enqueues", words] => {
            ctx.step("enqueues", || ctx.enqueue(note::task(words.into())).map(|_| json!(words)))?
        }
        ["number", name] => json!(ctx.step(name, || Ok::<u32, String>(1))?),
        ["nested"] => ctx.step("outer", || ctx.step("inner", || work(ctx, "inner")))?,
        ["bytes", count] => {
            json!(ctx.step("bytes", || anyhow::Ok("x".repeat(count.parse()?)))?.len())
        }
        ["patient"] => {
            let number = ctx.wait_for_signal::<u32>("number", Duration::MAX);
            json!(number.map_err(|_| Control::retry_in(Duration::from_secs(60)))?)
        }
        ["typed", "text"] => json!(ctx.wait_for_signal::<String>("typed", Duration::MAX)?),
        ["typed", "any"] => json!(ctx.wait_for_signal::<Value>("typed", Duration::MAX)?),
        ["sleep", time] => json!(ctx.sleep("sleep", seconds(time))?),
        ["wait", name, time] => json!(ctx.wait_for_signal::<Value>(name, seconds(time))?),
        ["call", "chord", count] => {
            json!(ctx.call(
                "chord",
                chord((0..count.parse()?).map(|n| add::task(n, 1))).then(sum::piped())
            )?)
        }
        ["call", "pipeline", time] => {
            json!(ctx.call("pipeline", add::task(1, 2).delay(seconds(time)).then(add::piped(1)))?)
        }
        ["call", "steps", name] => {
            ctx.call("steps", callee(&["step", name]).then(callee(&["add"])))?
        }
        ["call", ref rest @ ..] => ctx.call("call", callee(rest))?,
        ["try", ref rest @ ..] => match run_command(ctx, rest).map_err(|error| error.downcast()) {
            Err(Ok(Error::Failed(failure))) => json!({"error": failure.to_string()}),
            other => other.map_err(|error| error.map_or_else(|other| other, Into::into))?,
        },
        ["ignore", ref rest @ ..] => run_command(ctx, rest).unwrap_or_default(),
        ["plain", name] => work(ctx, name)?,
        ["hold", gate] => json!(hold(ctx, gate.into())),
        ["progress"] => json!(ctx.progress(1, 2, "halfway")),
        ["abort", gate] if scene(ctx).is_open(gate) => json!(null),
        ["abort", _] => {
            scene(ctx).note("abort");
            std::process::abort()
        }
        _ => panic!("there is no command {words:?}"),
    })
}

/// Runs commands, and returns the list of their values.
#[task]
pub fn script(ctx: &Context, script: String) -> Result<Value> {
    let run =
        |words: &Vec<String>| run_command(ctx, &Vec::from_iter(words.iter().map(String::as_str)));
    commands(ctx, script).iter().map(run).collect()
}

#[task]
pub async fn script_async(ctx: &Context, script: String) -> Result<Value> {
    let mut values = Vec::new();
    for words in commands(ctx, script) {
        values.push(match Vec::from_iter(words.iter().map(String::as_str))[..] {
            ["step", name] => ctx.step_async(name, async { work(ctx, name) }).await?,
            ["sleep", time] => json!(ctx.sleep_async("sleep", seconds(time)).await?),
            ["wait", name, time] => {
                json!(ctx.wait_for_signal_async::<Value>(name, seconds(time)).await?)
            }
            ["call", "add"] => ctx.call_async("call", callee(&["add"])).await?,
            ref words => run_command(ctx, words)?,
        });
    }
    Ok(values.into())
}

/// Each row waits while the gate `stop-ROW` is open, and fails on the first attempt if `fail-ROW` is.
fn load(ctx: &Context, row: u32, rows: u32) -> Result<()> {
    scene(ctx).note(format_args!("row {row}"));
    while scene(ctx).0.join(format!("stop-{row}.open")).exists() {
        std::thread::sleep(Duration::from_millis(5));
    }
    ensure!(ctx.attempt() > 1 || !scene(ctx).is_open(&format!("fail-{row}")), "as planned");
    ctx.progress((row + 1).into(), rows.into(), "loading");
    if ctx.header("follow-ups").is_some() {
        ctx.enqueue(note::task(format!("after {row}")))?;
    }
    Ok(())
}

#[task]
pub fn import(ctx: &Context, rows: u32) -> Result<u32> {
    for row in ctx.last_checkpoint()?.unwrap_or(0)..rows {
        load(ctx, row, rows)?;
        ctx.checkpoint(&(row + 1))?;
    }
    Ok(ctx.attempt())
}

#[task]
pub async fn import_async(ctx: &Context, rows: u32) -> Result<u32> {
    for row in ctx.last_checkpoint()?.unwrap_or(0)..rows {
        load(ctx, row, rows)?;
        ctx.checkpoint_async(&(row + 1)).await?;
    }
    Ok(ctx.attempt())
}

/// Runs until its consumer is stopping. It then returns whether it is cancelled, or else stores a checkpoint.
#[task]
pub fn until_told(ctx: &Context, has_checkpoint: bool) -> Result<bool> {
    scene(ctx).note(format_args!("start {:?} {}", ctx.last_checkpoint::<String>()?, ctx.attempt()));
    while !ctx.is_stopping() && !scene(ctx).is_open("end") {
        std::thread::sleep(Duration::from_millis(5));
    }
    if has_checkpoint {
        ctx.checkpoint("halfway")?;
    }
    Ok(ctx.is_cancelled())
}

/// Two steps that each need the other to be running, two calls, a sleep, and a branch that goes on after a signal.
#[task]
pub async fn side_by_side(ctx: &Context) -> Result<Value> {
    let barrier = tokio::sync::Barrier::new(2);
    let meet = async |name| {
        barrier.wait().await;
        work(ctx, name)
    };
    let branch = async {
        let signal = ctx.wait_for_signal_async::<String>("go", Duration::MAX).await?;
        ctx.step_async("after", async { work(ctx, &signal.unwrap()) }).await
    };
    let joined = tokio::try_join!(
        ctx.sleep_async("pause", Duration::from_millis(50)),
        ctx.call_async("call", callee(&["hold", "first"])),
        ctx.call_async("call", callee(&["hold", "second"])),
        branch,
        ctx.step_async("meet", meet("left")),
        ctx.step_async("meet", meet("right")),
    )?;
    Ok(json!([joined.3, joined.4, joined.5]))
}

/// Sleeps once after all its steps, and returns their sum.
#[task]
pub fn many_steps(ctx: &Context, count: u64) -> Result<u64> {
    let mut total = 0;
    for number in 0..count {
        total += ctx.step("add", || anyhow::Ok(number))?;
    }
    ctx.sleep("rest", Duration::from_millis(20))?;
    Ok(total)
}

/// Returns the values of so many signals. Each wait has a timeout, and is repeated after that.
#[task]
pub fn collect(ctx: &Context, count: usize, timeout: Duration) -> Result<Vec<u32>> {
    let mut values = Vec::new();
    while values.len() < count {
        values.extend(ctx.wait_for_signal::<u32>("number", timeout)?);
    }
    Ok(values)
}

#[task(batch = 10)]
pub fn stepping_batch(ctx: &Context, items: Vec<u32>) -> Result<()> {
    Ok(ctx.checkpoint(&items)?)
}
