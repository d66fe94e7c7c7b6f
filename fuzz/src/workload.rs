//! Work that uses every feature, so that a storage holds one of each kind of value.

use std::time::{Duration, SystemTime};

use huey::{
    Context, Control, Entry, Graph, Huey, Query, Result, Revocation, Rule, Signal, TaskState,
    chord, task,
};
use huey_consumer::testing::Kit;

const HOUR: Duration = Duration::from_secs(3600);
/// The ids of the tasks that are looked at and changed.
const IDS: [&str; 6] = ["graph", "chord", "saga", "completed saga", "failed", "unique"];

#[task(name = "add")]
fn add(a: i64, b: i64) -> i64 {
    a.wrapping_add(b)
}

#[task(name = "count")]
fn count(numbers: Vec<i64>) -> usize {
    numbers.len()
}

#[task(name = "grow")]
fn grow(ctx: &Context) -> Result<i64> {
    ctx.add_step(add::task(0, 0).delay(HOUR)).map(|_| 1)
}

#[task(name = "fail")]
fn fail() -> std::result::Result<i64, Control> {
    Err(Control::fail("as planned"))
}

#[task(name = "batch", batch = 2)]
fn batch(items: Vec<i64>) -> Vec<i64> {
    items
}

#[task(name = "saga")]
fn saga(ctx: &Context) -> Result<Option<i64>> {
    let first = ctx.step("first", || Ok::<i64, String>(1))?;
    ctx.checkpoint(&first)?;
    ctx.wait_for_signal::<i64>("never", Duration::ZERO)?;
    let second = ctx.call("second", add::task(first, 1))?;
    ctx.wait_for_signal::<i64>("early", HOUR)?;
    Ok(ctx.wait_for_signal("late", HOUR)?.or(Some(second)))
}

/// Returns a kit in which some of the work has finished, and some is under way.
pub fn start() -> Result<Kit> {
    let huey = Huey::builder("fuzz").storage("memory://").build()?;
    let kit = Kit::manual_at(&huey, SystemTime::UNIX_EPOCH + 500_000 * HOUR);
    let huey = kit.huey();

    let mut graph = Graph::new();
    let first = graph.add(grow::task());
    let middle = [1, 2].map(|number| graph.after(first, add::piped(number)));
    let last = graph.after(middle, count::piped().id("graph"));
    huey.enqueue(graph.ending_with(last).workflow_name("diamond").tag("tag"))?;
    huey.enqueue(
        chord([add::task(1, 1), fail::task(), add::task(2, 2).delay(HOUR)])
            .then(count::piped())
            .id("chord"),
    )?;
    for id in ["saga", "completed saga"] {
        huey.enqueue(saga::task().id(id).tag("tag"))?;
        huey.signal(id, Signal::new("early").key("key"), &1)?;
    }
    huey.signal("completed saga", "late", &2)?;
    huey.enqueue(fail::task().id("failed").ordered_key("key").halt_on_failure(true))?;
    huey.enqueue(add::task(3, 3).ordered_key("key"))?;
    huey.enqueue(add::task(4, 4).id("unique").unique(true).delay(HOUR))?;
    huey.set_weight("tenant", 2)?;
    huey.limit("limit").set_concurrency(1)?;
    huey.revoke("fail", Revocation::Until(kit.now()))?;
    huey.value("value").set(&1)?;
    huey.schedule().save(Entry::new("entry", add::task(5, 5), Rule::every(HOUR)))?;
    kit.drain();

    huey.enqueue(add::task(6, 6).fair_key("tenant").concurrency(1))?;
    huey.enqueue_all(batch::map([7, 8]))?;
    Ok(kit)
}

/// Reads everything, runs the rest of the work, and then changes and deletes it. Returns whether every call succeeded.
pub fn finish(kit: &Kit) -> bool {
    let huey = kit.huey();
    let mut results = vec![
        huey.stats().map(drop),
        huey.tenants().map(drop),
        huey.workflows(None, 10).map(drop),
        huey.list(&Query::tagged("tag")).map(drop),
        huey.schedule().list("", None, 10).map(drop),
        huey.value::<i64>("value").get().map(drop),
        huey.activity(HOUR).map(drop),
        huey.enqueue(add::task(4, 4).unique(true)).map(drop),
        huey.signal("saga", "late", &3).map(drop),
        huey.blocked_keys()
            .and_then(|keys| keys.iter().try_for_each(|key| huey.skip_first(key).map(drop))),
    ];
    results.extend(TaskState::ALL.iter().map(|state| huey.list(&Query::new(*state)).map(drop)));
    results.extend(IDS.map(|id| huey.handle::<i64>(id).timeline().map(drop)));
    for workflow in [huey.workflow("graph"), huey.workflow("chord")] {
        results.push(workflow.and_then(|it| {
            it.steps()?;
            it.cancel()?;
            it.retry()?;
            it.status().map(drop)
        }));
    }
    kit.drain();
    kit.advance(2 * HOUR);
    kit.drain();
    results.push(huey.retry_all(&Query::new(TaskState::Failed)).map(drop));
    results.push(huey.flush().map(drop));
    results.iter().all(Result::is_ok)
}
