//! The commit of the local backends, which applies one guard and one operation at a time. This is
//! the reference implementation: Redis and Postgres, which apply a commit in bulk, are tested
//! against it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::tables::{Answer, Change, Line, Placement, Tables, TaskHeader};
use crate::commit_id::ANSWER_TTL;
use crate::compact::{Finish, Parts};
use crate::finishes::{Finishes, Record};
use crate::{
    Capacity, CommitId, Error, Guard, Op, Place, Result, State, Stored, Time, Token, Txn, Verdict,
};

/// Counting this many permits costs about as much as remembering their number.
const FEW_PERMITS: usize = 20;
/// For this many tasks, it pays to look for the permits of all at once.
const MANY_TASKS: usize = 16;

/// A commit that only finishes tasks, and the token and the arrival of each of those.
pub(super) struct LocatedFinishes<'a> {
    pub finishes: Finishes<'a>,
    pub tasks: Vec<(i64, u64)>,
}

/// Applies `txns`, unless this commit has been applied before. The flag is true if the commit
/// marked a line for the next claim to check, in which case consumers need waking.
pub(super) fn commit(
    tables: &mut dyn Tables,
    now: Time,
    id: CommitId,
    txns: &[Txn],
    located: Option<&LocatedFinishes<'_>>,
) -> Result<(Vec<Verdict>, bool)> {
    let mut has_marked_line = false;
    let refused = match tables.answer(id.sender)? {
        Some(answer) if answer.number > id.number => return Err(Error::superseded()),
        Some(answer) if answer.number == id.number => answer.refused,
        _ => {
            let mut batch = Batch::new(tables, now, id.token())?;
            let refused = match located {
                Some(located) if batch.finish_located(located)? => Vec::new(),
                _ => batch.run(txns)?,
            };
            batch.write_sums()?;
            has_marked_line = batch.has_marked_line;
            let answer = Answer { number: id.number, refused, expires: now + ANSWER_TTL };
            tables.apply(Change::Answer(id.sender, Some(Cow::Borrowed(&answer))))?;
            answer.refused
        }
    };
    let mut refused: BTreeMap<_, _> = refused.into_iter().collect();
    let verdicts = (0..txns.len()).map(|index| refused.remove(&index).unwrap_or(Verdict::Applied));
    Ok((verdicts.collect(), has_marked_line))
}

/// The state of one commit while its transactions are applied.
struct Batch<'a> {
    tables: &'a mut dyn Tables,
    now: Time,
    token: Token,
    /// The order of arrival of the latest task.
    arrival: u64,
    /// While this is false, removing a task need not look for its permits.
    any_permit: bool,
    /// No permit is held under a name in this range.
    without_permits: Option<RangeInclusive<&'a str>>,
    has_marked_line: bool,
    /// The task that the last token guard read. It is remembered until the next operation, so that
    /// removing the task needs no second look-up.
    guarded: Option<(&'a str, TaskHeader)>,
    /// The tasks that the current transaction finishes. It is a field only to be allocated once.
    finishing: Vec<TaskHeader>,
    /// The counters that have been added to but not yet written, each with its expiry. A thousand
    /// finished tasks may add to one counter, which is then written once.
    sums: BTreeMap<&'a str, (i64, Time)>,
}

impl<'a> Batch<'a> {
    fn new(tables: &'a mut dyn Tables, now: Time, token: Token) -> Result<Self> {
        let arrival = tables.last_arrival()?;
        let any_permit = tables.any_permit()?;
        Ok(Self {
            tables,
            now,
            token,
            arrival,
            any_permit,
            without_permits: None,
            has_marked_line: false,
            guarded: None,
            finishing: Vec::new(),
            sums: BTreeMap::new(),
        })
    }

    fn run(&mut self, txns: &'a [Txn]) -> Result<Vec<(usize, Verdict)>> {
        let mut guarded = Vec::with_capacity(txns.len());
        for txn in txns {
            guarded.extend(txn.guarded_task().map(|(id, _)| id));
            guarded.extend(txn.parts().finishes.iter().skip(1).map(|it| it.key_and_id().1));
        }
        self.tables.prefetch_headers(&guarded)?;
        self.look_for_permits(&guarded)?;
        let mut refused = Vec::new();
        for (index, txn) in txns.iter().enumerate() {
            let verdict = self.run_one(txn.parts())?;
            if verdict != Verdict::Applied {
                refused.push((index, verdict));
            }
        }
        Ok(refused)
    }

    /// Applies the whole commit, or changes nothing and returns false.
    fn finish_located(&mut self, located: &LocatedFinishes<'a>) -> Result<bool> {
        if !self.tables.remove_claimed(&located.tasks)? {
            return Ok(false);
        }
        let Finishes { ids, records, others, counters, sums, .. } = &located.finishes;
        self.look_for_permits(ids)?;
        ids.iter().try_for_each(|id| self.release_all(id))?;
        for &Record { key, value, ttl } in records.iter().chain(others) {
            self.put(key, value, Some(Duration::from_micros(ttl as u64)))?;
        }
        counters.iter().zip(sums).try_for_each(|(key, &sum)| self.add(key, sum, None))?;
        Ok(true)
    }

    /// The ids in a commit are usually close together, so one look-up shows that none has a permit.
    fn look_for_permits(&mut self, ids: &[&'a str]) -> Result<()> {
        if !self.any_permit || ids.len() < MANY_TASKS {
            return Ok(());
        }
        if let (Some(&least), Some(&greatest)) = (ids.iter().min(), ids.iter().max()) {
            let next = self.tables.all_permits((least, ""), 1)?.pop();
            let is_free = next.is_none_or(|(holder, ..)| *holder > *greatest)
                && self.tables.held(least)?.is_empty();
            self.without_permits = is_free.then_some(least..=greatest);
        }
        Ok(())
    }

    fn run_one(&mut self, Parts { finishes, guards, ops }: Parts<'a>) -> Result<Verdict> {
        // A transaction has finishes or guards, but never both.
        let verdict =
            if finishes.is_empty() { self.check_guards(guards)? } else { self.finish(finishes)? };
        if verdict == Verdict::Applied {
            ops.iter().try_for_each(|op| self.apply(op))?;
        }
        Ok(verdict)
    }

    /// Finishes all these tasks, or none if one of them does not have its token.
    fn finish(&mut self, finishes: &'a [Finish]) -> Result<Verdict> {
        self.guarded = None;
        self.finishing.clear();
        for (guard, finish) in finishes.iter().enumerate() {
            match self.tables.header(finish.key_and_id().1)? {
                Some(header) if header.token == finish.token => self.finishing.push(header),
                _ => return Ok(Verdict::Refused { guard, found: None }),
            }
        }
        for (index, finish) in finishes.iter().enumerate() {
            let (key, id) = finish.key_and_id();
            self.remove(id, self.finishing[index])?;
            self.add(finish.counter, 1, None)?;
            if let Some((value, ttl)) = &finish.record {
                self.put(key, value, Some(*ttl))?;
            }
        }
        Ok(Verdict::Applied)
    }

    fn check_guards(&mut self, guards: &'a [Guard]) -> Result<Verdict> {
        for (index, guard) in guards.iter().enumerate() {
            let mut found = None;
            let holds = match guard {
                Guard::Token { id, token } => {
                    self.guarded = self.tables.header(id)?.map(|header| (id.as_str(), header));
                    self.guarded.is_some_and(|(_, header)| header.token == *token)
                }
                Guard::Key { key, value } => {
                    self.write_sum(key)?;
                    found = self.tables.value(key, self.now)?;
                    found == *value
                }
                Guard::Room { line, holder, limit } => {
                    self.tables.permit(line, holder)?.is_some_and(|expires| expires > self.now)
                        || (self.tables.first_rank(State::Parked, line)?.is_none()
                            && self.has_room(line, *limit as usize)?)
                }
            };
            if !holds {
                return Ok(Verdict::Refused { guard: index, found });
            }
        }
        Ok(Verdict::Applied)
    }

    /// Whether fewer than `limit` permits are live on a line. A rate can have very many, so their
    /// number is remembered, and they are counted again only once that could have reached the limit.
    fn has_room(&mut self, line: &str, limit: usize) -> Result<bool> {
        if limit > FEW_PERMITS && self.tables.permit_bound(line)?.is_some_and(|it| it < limit) {
            return Ok(true);
        }
        let live = self.tables.permits(line, self.now, limit)?.len();
        if (FEW_PERMITS..limit).contains(&live) {
            self.tables.set_permit_bound(line, live)?;
        }
        Ok(live < limit)
    }

    fn apply(&mut self, op: &'a Op) -> Result<()> {
        let guarded = self.guarded.take();
        match op {
            Op::Push { task, place } => {
                let (state, place, due) = self.destination(place, &task.queue, self.now)?;
                if self.tables.header(&task.id)?.is_some() {
                    return Ok(());
                }
                self.arrival = self
                    .arrival
                    .checked_add(1)
                    .ok_or_else(|| Error::damaged("a task's order of arrival is out of range"))?;
                self.tables.apply(Change::Insert(Cow::Owned(Stored {
                    task: task.clone(),
                    state,
                    place: place.into(),
                    arrival: self.arrival,
                    due,
                    token: self.token,
                    strikes: 0,
                })))
            }
            Op::Remove { id } => {
                let header = match guarded {
                    Some((known, header)) if known == id => Some(header),
                    _ => self.tables.header(id)?,
                };
                header.map_or(Ok(()), |header| self.remove(id, header))
            }
            Op::Requeue { id, queue, place, strikes } => {
                let header = self.tables.header(id)?;
                let due = header.map_or(self.now, |header| header.due);
                let (state, place, due) = self.destination(place, queue, due)?;
                let Some(header) = header else { return Ok(()) };
                let placement = Placement {
                    state,
                    place,
                    queue,
                    priority: header.priority,
                    due,
                    token: self.token,
                    strikes: *strikes,
                };
                self.tables.apply(Change::Move(header.arrival, placement))?;
                if state == State::Parked { Ok(()) } else { self.release_all(id) }
            }
            Op::Rewrite { id, body } => match self.tables.header(id)? {
                Some(header) => self.tables.apply(Change::Body(header.arrival, body)),
                None => Ok(()),
            },
            Op::Put { key, value, ttl } => self.put(key, value, *ttl),
            Op::Delete { key } => {
                self.sums.remove(key.as_str());
                self.tables.apply(Change::Delete(key))
            }
            Op::Add { key, amount, ttl } => self.add(key, *amount, *ttl),
            Op::Take { line, holder, ttl } => {
                self.any_permit = true;
                self.without_permits = None;
                self.set_permit(line, holder, Some(self.expiry(*ttl)))
            }
            Op::Release { line, holder } => self.set_permit(line, holder, None),
            Op::Resize { line, capacity } => self.mark_line(line, *capacity),
        }
    }

    fn remove(&mut self, id: &str, header: TaskHeader) -> Result<()> {
        self.tables.apply(Change::Remove(header.arrival))?;
        self.release_all(id)
    }

    fn put(&mut self, key: &str, value: &[u8], ttl: Option<Duration>) -> Result<()> {
        self.sums.remove(key);
        self.tables.apply(Change::Put(key, value, self.expiry(ttl)))
    }

    fn add(&mut self, key: &'a str, amount: i64, ttl: Option<Duration>) -> Result<()> {
        let sum = match self.sums.get(key) {
            Some(&(sum, expires)) if expires > self.now => sum,
            Some(_) => 0,
            None => self.tables.value(key, self.now)?.and_then(parse_counter).unwrap_or(0),
        };
        self.sums.insert(key, (sum.saturating_add(amount), self.expiry(ttl)));
        Ok(())
    }

    /// Returns the state, place and due time that `place` stands for. If `place` is a line, this
    /// also sets the line's capacity.
    fn destination(
        &mut self,
        place: &'a Place,
        queue: &'a str,
        due: Time,
    ) -> Result<(State, &'a str, Time)> {
        let due = match place {
            Place::Now => return Ok((State::Ready, queue, due.min(self.now))),
            Place::At(time) => *time,
            Place::After(delay) => self.now + *delay,
            Place::Line(line, capacity) => {
                self.mark_line(line, *capacity)?;
                return Ok((State::Parked, line, due.min(self.now)));
            }
        };
        Ok(if due > self.now { (State::Scheduled, "", due) } else { (State::Ready, queue, due) })
    }

    fn expiry(&self, ttl: Option<Duration>) -> Time {
        ttl.map_or(Time::MAX, |ttl| self.now + ttl)
    }

    fn write_sums(&mut self) -> Result<()> {
        while let Some(&key) = self.sums.keys().next() {
            self.write_sum(key)?;
        }
        Ok(())
    }

    fn write_sum(&mut self, key: &str) -> Result<()> {
        let Some((sum, expires)) = self.sums.remove(key) else { return Ok(()) };
        self.tables.apply(Change::Put(key, sum.to_string().as_bytes(), expires))
    }

    fn release_all(&mut self, holder: &str) -> Result<()> {
        let is_known_free = self.without_permits.as_ref().is_some_and(|ids| ids.contains(&holder));
        if !self.any_permit || is_known_free {
            return Ok(());
        }
        self.tables.held(holder)?.iter().try_for_each(|line| self.set_permit(line, holder, None))
    }

    fn set_permit(&mut self, line: &str, holder: &str, expires: Option<Time>) -> Result<()> {
        self.tables.apply(Change::Permit(line, holder, expires))?;
        match self.tables.line(line)? {
            Some(Line { capacity, .. }) => self.mark_line(line, capacity),
            None => Ok(()),
        }
    }

    /// Sets the capacity of `line` and marks it, so that the next claim checks whether its parked
    /// tasks can start.
    fn mark_line(&mut self, line: &str, capacity: Capacity) -> Result<()> {
        self.has_marked_line = true;
        self.tables.apply(Change::Line(line, Some(Line { capacity, wake: self.now })))
    }
}

/// Reads `value` as a counter, which has an optional minus sign and up to 15 digits.
fn parse_counter(value: Vec<u8>) -> Option<i64> {
    let digits = value.strip_prefix(b"-").unwrap_or(&value);
    let plain = digits.len() <= 15 && digits.iter().all(u8::is_ascii_digit);
    str::from_utf8(&value).ok().filter(|_| plain)?.parse().ok()
}
