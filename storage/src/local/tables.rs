//! The rows that the rules read, and the changes that they make. A [`Change`] is also what the
//! file backend logs, so its names and the order of its fields are a stored format.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{Capacity, Result, State, Stored, Time, Token, Verdict};

/// What the rules need to know of a task in order to move it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Head {
    pub arrival: u64,
    pub priority: i32,
    pub due: Time,
    pub token: Token,
}

/// Everything about a task that a move replaces.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Spot<'a> {
    pub state: State,
    pub place: &'a str,
    pub queue: &'a str,
    pub priority: i32,
    pub due: Time,
    pub token: Token,
    pub strikes: u32,
}

/// A line on which tasks may be parked.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Line {
    pub capacity: Capacity,
    /// When a claim should next try to admit from it.
    pub wake: Time,
}

/// A sender's last commit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Answer {
    pub number: u64,
    /// The verdicts other than `Applied`, by index.
    pub refused: Vec<(usize, Verdict)>,
    pub expires: Time,
}

/// One write. Tasks are named by their order of arrival, and [`Time::MAX`] never expires.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Change<'a> {
    Insert(Cow<'a, Stored>),
    Move(u64, #[serde(borrow)] Spot<'a>),
    Remove(u64),
    Body(u64, #[serde(with = "serde_bytes")] &'a [u8]),
    Put(&'a str, #[serde(with = "serde_bytes")] &'a [u8], Time),
    Delete(&'a str),
    /// A line, a holder, and when the permit expires or `None` to end it.
    Permit(&'a str, &'a str, Option<Time>),
    Line(&'a str, Option<Line>),
    Answer(u64, Option<Cow<'a, Answer>>),
}

/// What has expired and can be freed.
#[derive(Debug, Default)]
pub(crate) struct Expired {
    pub keys: Vec<String>,
    /// Line and holder.
    pub permits: Vec<(String, String)>,
    pub senders: Vec<u64>,
}

/// The rank and arrival before those of every task.
pub(crate) const START: (i64, u64) = (i64::MIN, 0);

/// One instance's rows, inside a transaction.
pub(crate) trait Tables {
    fn apply(&mut self, change: Change<'_>) -> Result<()>;

    fn last_arrival(&self) -> Result<u64>;
    fn head(&self, id: &str) -> Result<Option<Head>>;
    fn task(&self, id: &str) -> Result<Option<Stored>>;
    /// Shows `visit` the tasks after a rank and arrival, in order, until it returns false.
    fn walk(
        &self,
        state: State,
        place: &str,
        after: (i64, u64),
        visit: &mut dyn FnMut(Stored) -> bool,
    ) -> Result<()>;
    fn first_rank(&self, state: State, place: &str) -> Result<Option<i64>>;
    /// The places that hold tasks in `state`, in byte order.
    fn places(&self, state: State) -> Result<Vec<String>>;
    fn count(&self, state: State, place: &str, up_to_rank: i64) -> Result<u64>;

    fn value(&self, key: &str, now: Time) -> Result<Option<Vec<u8>>>;
    /// Shows `visit` the live keys from `from` on, in order and with their expiry, until it
    /// returns false.
    fn entries(
        &self,
        from: &str,
        now: Time,
        visit: &mut dyn FnMut(&str, &[u8], Time) -> bool,
    ) -> Result<()>;
    /// Up to `limit` live keys in `from..before`, the greatest first.
    fn last_entries(
        &self,
        from: &str,
        before: &str,
        now: Time,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>>;

    fn any_permit(&self) -> Result<bool>;
    fn permit(&self, line: &str, holder: &str) -> Result<Option<Time>>;
    /// Up to `limit` live permits as holder and expiry, the soonest to expire first.
    fn permits(&self, line: &str, now: Time, limit: usize) -> Result<Vec<(String, Time)>>;
    /// Up to `limit` permits after a holder and line, live or not, as holder, line and expiry.
    fn all_permits(&self, after: (&str, &str), limit: usize)
    -> Result<Vec<(String, String, Time)>>;
    /// The lines on which `holder` has a permit, live or not.
    fn held(&self, holder: &str) -> Result<Vec<String>>;
    fn line(&self, name: &str) -> Result<Option<Line>>;
    /// The line that wakes first.
    fn next_line(&self) -> Result<Option<(String, Line)>>;

    fn answer(&self, sender: u64) -> Result<Option<Answer>>;
    /// Up to `limit` of each kind.
    fn expired(&self, now: Time, limit: usize) -> Result<Expired>;
    /// Gives some unused space back.
    fn shrink(&mut self) -> Result<()> {
        Ok(())
    }
}
