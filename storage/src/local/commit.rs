//! What a commit means, one guard and one operation at a time. The set-wise backends are tested
//! against this.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

use super::tables::{Answer, Change, Head, Line, Spot, Tables};
use crate::txn::ANSWER_LIFE;
use crate::{
    Capacity, CommitId, Error, Guard, Op, Place, Result, State, Stored, Time, Token, Txn, Verdict,
};

/// Applies `txns`. Also says whether a line that has parked tasks was disturbed.
pub(super) fn commit(
    tables: &mut dyn Tables,
    now: Time,
    id: CommitId,
    txns: &[Txn],
) -> Result<(Vec<Verdict>, bool)> {
    let mut stirred = false;
    let refused = match tables.answer(id.sender)? {
        Some(answer) if answer.number > id.number => return Err(Error::superseded()),
        Some(answer) if answer.number == id.number => answer.refused,
        _ => {
            let mut batch = Batch::new(tables, now, id.token())?;
            let refused = batch.run(txns)?;
            stirred = batch.stirred;
            let answer = Answer { number: id.number, refused, expires: now + ANSWER_LIFE };
            tables.apply(Change::Answer(id.sender, Some(Cow::Borrowed(&answer))))?;
            answer.refused
        }
    };
    let mut refused: BTreeMap<_, _> = refused.into_iter().collect();
    let verdicts = (0..txns.len()).map(|index| refused.remove(&index).unwrap_or(Verdict::Applied));
    Ok((verdicts.collect(), stirred))
}

struct Batch<'a> {
    tables: &'a mut dyn Tables,
    now: Time,
    token: Token,
    arrival: u64,
    any_permit: bool,
    stirred: bool,
    /// The task of the last token guard, until an operation: its removal needs no second look-up.
    guarded: Option<(&'a str, Head)>,
    /// Additions not yet written, with their expiry: a thousand finishes share one counter.
    sums: BTreeMap<&'a str, (i64, Time)>,
}

impl<'a> Batch<'a> {
    fn new(tables: &'a mut dyn Tables, now: Time, token: Token) -> Result<Self> {
        let (arrival, any_permit) = (tables.last_arrival()?, tables.any_permit()?);
        let (stirred, guarded, sums) = Default::default();
        Ok(Self { tables, now, token, arrival, any_permit, stirred, guarded, sums })
    }

    fn run(&mut self, txns: &'a [Txn]) -> Result<Vec<(usize, Verdict)>> {
        let mut refused = Vec::new();
        for (index, txn) in txns.iter().enumerate() {
            match self.judge(txn)? {
                Verdict::Applied => txn.ops().iter().try_for_each(|op| self.apply(op))?,
                verdict => refused.push((index, verdict)),
            }
        }
        while let Some(&key) = self.sums.keys().next() {
            self.write_sum(key)?;
        }
        Ok(refused)
    }

    fn judge(&mut self, txn: &'a Txn) -> Result<Verdict> {
        for (index, guard) in txn.guards().iter().enumerate() {
            let mut found = None;
            let holds = match guard {
                Guard::Token { id, token } => {
                    self.guarded = self.tables.head(id)?.map(|head| (id.as_str(), head));
                    self.guarded.is_some_and(|(_, head)| head.token == *token)
                }
                Guard::Key { key, value } => {
                    self.write_sum(key)?;
                    found = self.tables.value(key, self.now)?;
                    found == *value
                }
                Guard::Room { line, holder, limit } => {
                    let limit = *limit as usize;
                    self.tables.permit(line, holder)?.is_some_and(|expires| expires > self.now)
                        || (self.tables.first_rank(State::Parked, line)?.is_none()
                            && self.tables.permits(line, self.now, limit)?.len() < limit)
                }
            };
            if !holds {
                return Ok(Verdict::Refused { guard: index, found });
            }
        }
        Ok(Verdict::Applied)
    }

    fn apply(&mut self, op: &'a Op) -> Result<()> {
        let guarded = self.guarded.take();
        match op {
            Op::Push { task, place } => {
                let (state, place, due) = self.destination(place, &task.queue, self.now)?;
                if self.tables.head(&task.id)?.is_some() {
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
                let head = match guarded {
                    Some((known, head)) if known == id => Some(head),
                    _ => self.tables.head(id)?,
                };
                let Some(head) = head else { return Ok(()) };
                self.tables.apply(Change::Remove(head.arrival))?;
                self.release_all(id)
            }
            Op::Requeue { id, queue, place, strikes } => {
                let head = self.tables.head(id)?;
                let due = head.map_or(self.now, |head| head.due);
                let (state, place, due) = self.destination(place, queue, due)?;
                let Some(head) = head else { return Ok(()) };
                let (priority, token, strikes) = (head.priority, self.token, *strikes);
                let spot = Spot { state, place, queue, priority, due, token, strikes };
                self.tables.apply(Change::Move(head.arrival, spot))?;
                if state == State::Parked { Ok(()) } else { self.release_all(id) }
            }
            Op::Rewrite { id, body } => match self.tables.head(id)? {
                Some(head) => self.tables.apply(Change::Body(head.arrival, body)),
                None => Ok(()),
            },
            Op::Put { key, value, ttl } => {
                self.sums.remove(key.as_str());
                self.tables.apply(Change::Put(key, value, self.expiry(*ttl)))
            }
            Op::Delete { key } => {
                self.sums.remove(key.as_str());
                self.tables.apply(Change::Delete(key))
            }
            Op::Add { key, amount, ttl } => {
                let sum = match self.sums.get(key.as_str()) {
                    Some(&(sum, expires)) if expires > self.now => sum,
                    Some(_) => 0,
                    None => self.tables.value(key, self.now)?.and_then(number).unwrap_or(0),
                };
                self.sums.insert(key, (sum.saturating_add(*amount), self.expiry(*ttl)));
                Ok(())
            }
            Op::Take { line, holder, ttl } => {
                self.any_permit = true;
                self.set_permit(line, holder, Some(self.expiry(*ttl)))
            }
            Op::Release { line, holder } => self.set_permit(line, holder, None),
            Op::Resize { line, capacity } => self.stir(line, *capacity),
        }
    }

    /// The state, place and due time that `place` stands for. Sets the capacity of a line.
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
                self.stir(line, *capacity)?;
                return Ok((State::Parked, line, due.min(self.now)));
            }
        };
        Ok(if due > self.now { (State::Scheduled, "", due) } else { (State::Ready, queue, due) })
    }

    fn expiry(&self, ttl: Option<Duration>) -> Time {
        ttl.map_or(Time::MAX, |ttl| self.now + ttl)
    }

    fn write_sum(&mut self, key: &str) -> Result<()> {
        let Some((sum, expires)) = self.sums.remove(key) else { return Ok(()) };
        self.tables.apply(Change::Put(key, sum.to_string().as_bytes(), expires))
    }

    fn release_all(&mut self, holder: &str) -> Result<()> {
        if !self.any_permit {
            return Ok(());
        }
        self.tables.held(holder)?.iter().try_for_each(|line| self.set_permit(line, holder, None))
    }

    fn set_permit(&mut self, line: &str, holder: &str, expires: Option<Time>) -> Result<()> {
        self.tables.apply(Change::Permit(line, holder, expires))?;
        match self.tables.line(line)? {
            Some(Line { capacity, .. }) => self.stir(line, capacity),
            None => Ok(()),
        }
    }

    /// Has the next claim look at `line`.
    fn stir(&mut self, line: &str, capacity: Capacity) -> Result<()> {
        self.stirred = true;
        self.tables.apply(Change::Line(line, Some(Line { capacity, wake: self.now })))
    }
}

/// The counter in `value`: up to 15 digits, after an optional minus sign.
fn number(value: Vec<u8>) -> Option<i64> {
    let digits = value.strip_prefix(b"-").unwrap_or(&value);
    let plain = digits.len() <= 15 && digits.iter().all(u8::is_ascii_digit);
    str::from_utf8(&value).ok().filter(|_| plain)?.parse().ok()
}
