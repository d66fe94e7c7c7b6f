//! Transactions with WATCH, MULTI and EXEC. Their commands run only if a check has passed, and no watched
//! key has changed since.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use redis::{Value, cmd};

use super::connection::Connection;
use super::wire::Words;
use crate::Result;

#[derive(Default)]
pub(super) struct Transactions {
    /// Whether the server has refused to start one, as it does if the user's ACL does not allow them.
    are_refused: AtomicBool,
}

impl Transactions {
    pub fn are_refused(&self) -> bool {
        self.are_refused.load(Relaxed)
    }

    /// Runs `check`, and gives the number that it returns to `commands`. Those then run as one
    /// transaction, and the reply to the first is returned. The result is `None`, and nothing has changed,
    /// if the check returns no number, a watched key changes after it, or the server refuses a command.
    pub fn run(
        &self,
        redis: &mut Connection,
        watched: &[String],
        check: &Words,
        commands: impl FnOnce(i64) -> Vec<Words>,
    ) -> Result<Option<Value>> {
        let Some(number) = self.begin(redis, watched, check)? else { return Ok(None) };
        let mut replies = redis.pipeline(commands(number).iter().chain([&Words::of("EXEC")]))?;
        let Some(executed @ Value::Array(_)) = replies.pop() else { return Ok(None) };
        Ok(executed.extract_error()?.into_sequence().unwrap_or_default().into_iter().next())
    }

    /// Returns the check's number, or else leaves the connection as it was.
    fn begin(
        &self,
        redis: &mut Connection,
        watched: &[String],
        check: &Words,
    ) -> Result<Option<i64>> {
        let mut watch = Words::of("WATCH");
        watched.iter().for_each(|key| watch.push(&[key.as_bytes()]));
        let replies = redis.pipeline([&watch, check, &Words::of("MULTI")])?;
        match replies[..] {
            [Value::Okay, Value::Int(number), Value::Okay] => return Ok(Some(number)),
            [_, _, Value::Okay] => cmd("DISCARD").exec(redis)?,
            [Value::Okay, _, _] => cmd("UNWATCH").exec(redis)?,
            _ => {}
        }
        self.are_refused.store(is_refusal(&replies[0]) || is_refusal(&replies[2]), Relaxed);
        Ok(None)
    }
}

/// Whether a reply says that its command is forbidden or unknown.
fn is_refusal(reply: &Value) -> bool {
    matches!(reply, Value::ServerError(error) if ["NOPERM", "ERR"].contains(&error.code()))
}
