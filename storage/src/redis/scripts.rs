//! The Lua scripts, and how one is run.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use redis::{FromRedisValue, Script, Value};

use super::connection::Connection;
use super::server::Server;
use super::transaction::Transactions;
use super::wire::{Pack, Words};
use crate::{Error, Format, Result};

macro_rules! files {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("lua/", $name, ".lua"))),*)
    };
}

macro_rules! script {
    ($($text:expr),*) => {
        LazyLock::new(|| Script::new(concat!(files!("start"), $($text),*)))
    };
}

pub(super) static PUSH: LazyLock<Script> = script!(files!("push"));
/// A transaction sends this whole, and the server hashes it each time. So comments and indentation are
/// left out, but the lines keep their numbers.
pub(super) static COMMIT_TEXT: LazyLock<String> = LazyLock::new(|| {
    let text = files!("start", "common", "lists", "packed", "keys", "key_writes", "commit");
    let code = text
        .lines()
        .map(str::trim_start)
        .map(|line| if line.starts_with("--") { "" } else { line });
    Vec::from_iter(code).join("\n")
});
pub(super) static COMMIT: LazyLock<Script> = LazyLock::new(|| Script::new(&COMMIT_TEXT));
pub(super) static QUERY: LazyLock<Script> =
    script!(files!("common", "lists", "packed", "keys", "key_writes", "query"));
pub(super) static MIGRATE: LazyLock<Script> =
    script!(files!("common", "keys", "key_writes", "migrate"));

/// Lua defines a script's functions anew at each run, which is much of a small claim's cost. Those
/// that only due tasks need are therefore inside `promote`.
pub(super) static CLAIM: LazyLock<Script> = script!(
    files!("common", "keys"),
    "local function promote(max_moved)\n",
    files!("lists", "promote"),
    "end\n",
    files!("claim")
);

/// The most keys, tasks, places or permits that one script reads. A longer read takes several
/// scripts, because Redis serves no other client while a script runs.
pub(super) const MAX_ITEMS_PER_SCRIPT: usize = 1000;

/// Runs scripts on the keys of one instance.
pub(super) struct Scripts {
    /// The server's URL, without its password.
    pub url: String,
    pub prefix: String,
    pub server: Arc<Server>,
    pub transactions: Transactions,
    refuses_replicas: AtomicBool,
}

impl Scripts {
    pub fn new(url: &str, prefix: String, server: Arc<Server>) -> Self {
        Self {
            url: crate::url::redact(url),
            prefix,
            server,
            transactions: Transactions::default(),
            refuses_replicas: false.into(),
        }
    }

    /// Makes each later query check that it runs on a master. A master that becomes a replica keeps
    /// its connections, so one check for each connection would not be enough.
    pub fn refuse_replicas(&self) {
        self.refuses_replicas.store(true, Relaxed);
    }

    /// The first words of a command on one of the instance's keys, with room for `more` bytes.
    pub fn command(&self, name: &str, key: &[u8], more: usize) -> Words {
        let mut words = Words::with_capacity(more + 256);
        words.push(&[name.as_bytes()]);
        words.push(&[self.prefix.as_bytes(), key]);
        words
    }

    /// The words that run a script. `how` is EVAL and its text, or EVALSHA and its hash.
    pub fn call(&self, how: [&str; 2], sender: &str, args: &[&dyn Pack]) -> Words {
        let mut packed = Vec::with_capacity(512);
        args.pack(&mut packed);
        let mut words = Words::with_capacity(how[1].len() + packed.len() + 256);
        [how[0], how[1], "1", &self.prefix, sender]
            .iter()
            .for_each(|it| words.push(&[it.as_bytes()]));
        words.push(&[&packed]);
        words
    }

    pub fn run<T: FromRedisValue>(&self, script: &Script, args: &[&dyn Pack]) -> Result<T> {
        self.run_and(script, "", args, &Words::default(), |_| Ok(()))
    }

    /// Runs the query that the first argument names. If replicas are refused, the script gets one more
    /// word, which makes it check that it runs on a master.
    pub fn query<T: FromRedisValue>(&self, args: &[&dyn Pack]) -> Result<T> {
        let mut more = Words::default();
        if self.refuses_replicas.load(Relaxed) {
            more.push(&[b"master"]);
        }
        self.run_and(&QUERY, "", args, &more, |_| Ok(()))
    }

    /// Reads the format of the stored data, and the server's time in microseconds.
    pub fn format_and_time(&self) -> Result<(Format, i64)> {
        let (stored, now): (String, i64) = self.query(&[&"format"])?;
        let format = match &*stored {
            "1" => Format::Outdated(1),
            "2" => Format::Current(2),
            _ => Format::Migrating(2),
        };
        Ok((format, now))
    }

    /// Reads the rows of claimed tasks without a script, which would have to hash and copy each.
    /// A replica may have older rows, so a write that changes nothing is sent too. A replica refuses
    /// that write, and the read then fails.
    pub fn read_rows(&self, ids: &[&str]) -> Result<Vec<Value>> {
        let mut command = self.command("HMGET", b"tasks", ids.iter().map(|id| id.len() + 8).sum());
        ids.iter().for_each(|id| command.push(&[id.as_bytes()]));
        let write = self.command("DEL", b"nothing", 0);
        let read = |redis: &mut Connection| {
            let mut replies = redis.pipeline([&command, &write])?;
            replies.remove(1).extract_error()?;
            Ok(replies.remove(0).extract_error()?)
        };
        let reply = self.server.with(read).map_err(|error| error.at(&self.url))?;
        reply
            .into_sequence()
            .map_err(|reply| Error::damaged(format!("{reply:?} is no list of rows")))
    }

    /// Runs a script, and then `after` on the same connection. `sender` is that of a commit.
    /// The script gets `args` in `ARGV[2]`, and `more` after that.
    pub fn run_and<T: FromRedisValue>(
        &self,
        script: &Script,
        sender: &str,
        args: &[&dyn Pack],
        more: &Words,
        after: impl FnOnce(&mut Connection) -> Result<()>,
    ) -> Result<T> {
        let command = self.call(["EVALSHA", script.get_hash()], sender, args);
        let done = self.server.with(|redis| {
            let reply = match redis.request(&command, more) {
                Err(error) if error.code() == Some("NOSCRIPT") => {
                    script.load(redis)?;
                    redis.request(&command, more)?
                }
                reply => reply?,
            };
            let reply = redis::from_redis_value(reply).map_err(redis::RedisError::from)?;
            after(redis).map(|()| reply)
        });
        done.map_err(|error| error.at(&self.url))
    }
}
