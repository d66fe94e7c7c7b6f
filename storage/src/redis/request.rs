//! A commit on its way to the server, and what its three forms have in common.

use redis::FromRedisValue;

use super::connection::Connection;
use super::scripts::{COMMIT, PUSH, Scripts};
use super::wire::{Pack, Pushes, Words};
use crate::commit_id::ANSWER_TTL;
use crate::{CommitId, Error, ErrorKind, News, Result, Txn};

pub(super) struct Request<'a> {
    pub scripts: &'a Scripts,
    pub sender: String,
    pub number: i64,
    pub token: i64,
    pub txns: &'a [Txn],
    answer_ttl: String,
    is_new_work: bool,
}

impl<'a> Request<'a> {
    pub fn new(scripts: &'a Scripts, id: CommitId, txns: &'a [Txn]) -> Self {
        Self {
            scripts,
            sender: format!("{:x}", id.sender),
            number: id.number as i64,
            token: id.token().bits() as i64,
            txns,
            answer_ttl: ANSWER_TTL.as_secs().to_string(),
            is_new_work: txns.iter().any(Txn::is_new_work),
        }
    }

    /// Runs push.lua.
    pub fn run_push(&self, pushes: Pushes<'_>) -> Result<Vec<u8>> {
        let Pushes { queue, ids, priorities, sizes, row_suffixes } = pushes;
        let args: [&dyn Pack; _] =
            [&self.number, &&*self.answer_ttl, &queue, &ids, &priorities, &sizes, &row_suffixes];
        let wait = |redis: &mut Connection| self.await_replicas(redis);
        self.scripts.run_and(&PUSH, &self.sender, &args, &Words::default(), wait)
    }

    /// Calls `then` with the arguments of commit.lua. `contents` are those from the steps on.
    pub fn with_commit_args<T>(
        &self,
        [least_id, greatest_id]: [&str; 2],
        contents: &[&dyn Pack],
        then: impl FnOnce(&[&dyn Pack]) -> T,
    ) -> T {
        let changed = News::of(self.txns);
        let notification = changed.keys + " " + changed.work;
        let head: [&dyn Pack; _] = [
            &self.number,
            &self.token,
            &notification.trim(),
            &&*self.answer_ttl,
            &i64::from(self.is_new_work),
            &least_id,
            &greatest_id,
        ];
        then(&[&head, contents].concat())
    }

    /// Runs commit.lua.
    pub fn run_commit<T: FromRedisValue>(&self, args: &[&dyn Pack], more: &Words) -> Result<T> {
        let wait = |redis: &mut Connection| match self.is_new_work {
            true => self.await_replicas(redis),
            false => Ok(()),
        };
        self.scripts.run_and(&COMMIT, &self.sender, args, more, wait)
    }

    /// Waits until as many replicas as the URL asks for have this connection's writes.
    fn await_replicas(&self, redis: &mut Connection) -> Result<()> {
        let address = &self.scripts.server.address;
        let wanted = address.replicas;
        if wanted == 0 {
            return Ok(());
        }
        let milliseconds = (address.timeout.as_millis() as u64 / 2).min(1000);
        let found: u32 = redis::cmd("WAIT").arg(wanted).arg(milliseconds).query(redis)?;
        let few = || format!("the master has the task, but only {found} of {wanted} replicas do");
        if found >= wanted { Ok(()) } else { Err(Error::new(ErrorKind::Unavailable, few())) }
    }
}
