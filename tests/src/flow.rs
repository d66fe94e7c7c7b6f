//! Tasks for unique keys, locks, limits, groups and delivery modes.

use std::collections::HashMap;
use std::time::Duration;

use huey::{Context, Control, TaskDef, task};

use crate::app::{hold, scene};

pub const ALL: [&TaskDef; 10] = [
    reindex::DEF,
    by_user::DEF,
    latest::DEF,
    guarded::DEF,
    holds_guard::DEF,
    three_at_once::DEF,
    per_host::DEF,
    calls_api::DEF,
    charge::DEF,
    drop_cache::DEF,
];

#[task(unique)]
pub fn reindex(ctx: &Context, user: u128, tags: Option<HashMap<String, u8>>) -> u128 {
    scene(ctx).note(format_args!("reindex {user} {}", tags.unwrap_or_default().len()));
    user
}

#[task(unique_by = ["user"], unique_until = "start")]
pub fn by_user(ctx: &Context, user: u8, gate: String) -> u8 {
    hold(ctx, gate);
    user
}

#[task(debounce, unique_by = "document")]
pub fn latest(ctx: &Context, document: u8, version: u8) -> (u8, u8) {
    hold(ctx, format!("version-{version}"));
    (document, version)
}

#[task(lock = "reports")]
pub fn guarded(ctx: &Context, gate: String) {
    hold(ctx, gate);
}

#[task]
pub fn holds_guard(ctx: &Context) -> huey::Result<()> {
    let _guard = ctx.huey().lock("reports").acquire(Duration::MAX)?;
    hold(ctx, "gate".into());
    Ok(())
}

#[task(concurrency = 3)]
pub fn three_at_once(ctx: &Context, gate: String) {
    hold(ctx, gate);
}

#[task(concurrency = 1, rate = "3/hour", limit_by = "host")]
pub fn per_host(ctx: &Context, host: String) {
    hold(ctx, host);
}

#[task(group = "twitter-api")]
pub fn calls_api(ctx: &Context) -> Result<u32, Control> {
    scene(ctx).note("call");
    if scene(ctx).is_open("api") {
        Ok(ctx.attempt())
    } else {
        Err(Control::hold_group(Duration::from_secs(3600)))
    }
}

#[task(delivery = "at_most_once")]
pub fn charge(ctx: &Context, gate: String) {
    hold(ctx, gate);
}

#[task(delivery = "broadcast")]
pub fn drop_cache(ctx: &Context) {
    scene(ctx).note("dropped");
}
