//! Tasks that put a consumer under strain.

use std::time::Duration;

use huey::{Context, TaskDef, task};
use serde::{Deserialize, Deserializer, Serialize};

use crate::app::scene;

pub const ALL: [&TaskDef; 9] = [
    length::DEF,
    total_length::DEF,
    large_result::DEF,
    in_turn::DEF,
    reads_values::DEF,
    debounced::DEF,
    follows_up::DEF,
    takes_trap::DEF,
    returns_trap::DEF,
];

#[task]
pub fn large_result(kilobytes: usize) -> String {
    // Postgres would compress a repeated letter to almost nothing.
    let mut random = fastrand::Rng::with_seed(1);
    (0..kilobytes << 10).map(|_| random.alphanumeric()).collect()
}

#[task]
pub fn length(text: String) -> usize {
    text.len()
}

#[task]
pub fn total_length(texts: Vec<String>) -> usize {
    texts.iter().map(String::len).sum()
}

#[task]
pub fn in_turn(ctx: &Context, key: u8, number: usize) {
    scene(ctx).note(format_args!("turn {key} {number}"));
    std::thread::sleep(Duration::from_millis(10));
}

/// Keeps a connection to the storage busy until its gate opens.
#[task]
pub fn reads_values(ctx: &Context) -> huey::Result<()> {
    scene(ctx).note("start");
    while !scene(ctx).is_open("gate") {
        ctx.huey().value::<u8>("setting").get()?;
    }
    Ok(())
}

#[task(debounce, unique_by = ["key"])]
pub fn debounced(ctx: &Context, key: usize, version: usize) -> usize {
    scene(ctx).note(format_args!("ran {key} {version}"));
    version
}

/// Makes a call for each version, and returns their ids. They wait on the queue "later".
#[task]
pub fn follows_up(
    ctx: &Context,
    versions: Vec<usize>,
    debounce: bool,
    keep: bool,
) -> huey::Result<Vec<huey::TaskId>> {
    let follow_up = |version| {
        let call = debounced::task(0, version).debounce(debounce).queue("later");
        let call = if keep { call } else { call.keep(Duration::ZERO) };
        Ok(ctx.enqueue(call)?.id().clone())
    };
    versions.into_iter().map(follow_up).collect()
}

/// A value that can be serialized, but panics when it is deserialized.
#[derive(Debug, Serialize)]
pub struct Trap(pub u8);

impl<'de> Deserialize<'de> for Trap {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        panic!("a bad Deserialize")
    }
}

#[task(codec = huey::MessagePack, concurrency = 2)]
pub fn takes_trap(trap: Trap) -> u8 {
    trap.0
}

#[task(codec = huey::MessagePack)]
pub fn returns_trap() -> Trap {
    Trap(7)
}
