//! Tasks that go far past a limit.

use anyhow::Result;
use huey::{Context, Entry, Graph, Rule, TaskDef, task};

use crate::app::add;
use crate::loads::length;

pub const ALL: [&TaskDef; 1] = [exceed::DEF];

/// Twice the limit for arguments, results and the values in a history.
const TOO_LARGE: usize = 32 << 20;

#[task]
pub fn exceed(ctx: &Context, limit: String) -> Result<String> {
    let (huey, text) = (ctx.huey(), |length| "x".repeat(length));
    match limit.as_str() {
        "result" => return Ok(text(TOO_LARGE)),
        "arguments" => drop(huey.enqueue(length::task(text(TOO_LARGE)))?),
        "headers" => drop(huey.enqueue(add::task(1, 2).header("name", text(TOO_LARGE)))?),
        "value" => huey.value("name").set(&text(TOO_LARGE))?,
        "checkpoint" => ctx.checkpoint(&text(TOO_LARGE))?,
        "signal" => drop(huey.signal(ctx.id(), "name", &text(TOO_LARGE))?),
        "entry" => {
            let call = length::task(text(1 << 20));
            huey.schedule().save(Entry::new("name", call, Rule::cron("@daily")))?;
        }
        "rule" => drop(
            Rule::rrule("DTSTART:20300101T000000Z\nRRULE:FREQ=SECONDLY;COUNT=4000000000")
                .describe()?,
        ),
        "history" => loop {
            ctx.step("step", || anyhow::Ok(text(1 << 20)))?;
        },
        "links" => {
            // Each step waits for a different thousand, so there would be a hundred million links.
            let mut graph = Graph::new();
            let first =
                Vec::from_iter((0..101_000).map(|n| graph.add(add::task(n, n)).without_result()));
            let last =
                first.windows(1000).map(|some| graph.after(some.to_vec(), add::task(0, 0))).last();
            huey.enqueue(graph.ending_with(last.unwrap()))?;
        }
        _ => panic!("there is no limit called {limit}"),
    }
    Ok("it was accepted".into())
}
