//! The maps, and the two calls that change them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt::Debug;
use std::time::Duration;

use huey::storage::{
    Capacity, Claim, Claimed, CommitId, Error, ErrorKind, Guard, Op, Place, Result, State, Stored,
    Time, Token, Txn, Verdict,
};

#[derive(Default)]
pub struct Data {
    pub now: Time,
    pub tasks: HashMap<String, Stored>,
    /// Each key's value and expiry.
    pub keys: BTreeMap<String, (Vec<u8>, Time)>,
    /// The expiry of each holder's permit on each line.
    pub permits: BTreeMap<(String, String), Time>,
    pub lines: BTreeMap<String, Capacity>,
    /// Each sender's last commit. A real storage forgets one after an hour.
    answers: HashMap<u64, (u64, Vec<Verdict>)>,
    arrivals: u64,
}

/// The error for an operation that a later release has added. Only a new feature will use one.
pub fn unknown(what: impl Debug) -> Error {
    Error::new(ErrorKind::Invalid, format!("this storage does not know {what:?}"))
}

pub fn order(stored: &Stored) -> (i64, u64) {
    (stored.cursor().rank, stored.arrival)
}

impl Data {
    pub fn value(&self, key: &str) -> Option<Vec<u8>> {
        self.keys.get(key).filter(|(_, until)| *until > self.now).map(|(value, _)| value.clone())
    }

    pub fn list(&self, state: State, place: &str) -> Vec<&Stored> {
        let here = self.tasks.values().filter(|it| it.state == state && it.place == place);
        let mut here: Vec<_> = here.collect();
        here.sort_by_cached_key(|stored| order(stored));
        here
    }

    /// Returns those that have not expired, with their expiries.
    pub fn permits_on(&self, line: &str) -> impl Iterator<Item = (&str, Time)> {
        let live =
            self.permits.iter().filter(move |(key, until)| key.1 == line && **until > self.now);
        live.map(|((holder, _), until)| (holder.as_str(), *until))
    }

    pub fn commit(&mut self, id: CommitId, txns: &[Txn]) -> Result<Vec<Verdict>> {
        match self.answers.get(&id.sender) {
            Some((number, answer)) if *number == id.number => return Ok(answer.clone()),
            Some((number, _)) if *number > id.number => {
                return Err(Error::new(ErrorKind::Invalid, "a later commit came first"));
            }
            _ => {}
        }
        let mut verdicts = Vec::new();
        for txn in txns {
            let verdict = self.judge(txn)?;
            if verdict == Verdict::Applied {
                txn.ops().iter().try_for_each(|op| self.apply(op.clone(), id.token()))?;
            }
            verdicts.push(verdict);
        }
        self.answers.insert(id.sender, (id.number, verdicts.clone()));
        Ok(verdicts)
    }

    fn judge(&self, txn: &Txn) -> Result<Verdict> {
        for (guard, asked) in txn.guards().iter().enumerate() {
            let (holds, found) = match asked {
                Guard::Token { id, token } => {
                    (self.tasks.get(id).is_some_and(|stored| stored.token == *token), None)
                }
                Guard::Key { key, value } => (self.value(key) == *value, self.value(key)),
                Guard::Room { line, holder, limit } => {
                    let has_room = self.list(State::Parked, line).is_empty()
                        && self.permits_on(line).count() < *limit as usize;
                    (has_room || self.permits_on(line).any(|(by, _)| by == holder), None)
                }
                _ => return Err(unknown(asked)),
            };
            if !holds {
                return Ok(Verdict::Refused { guard, found });
            }
        }
        Ok(Verdict::Applied)
    }

    fn apply(&mut self, op: Op, token: Token) -> Result<()> {
        let now = self.now;
        let expiry = |ttl: Option<Duration>| ttl.map_or(Time::MAX, |ttl| now + ttl);
        if let Op::Push { place, .. } | Op::Requeue { place, .. } = &op
            && let Place::Line(line, capacity) = place
        {
            self.lines.insert(line.clone(), *capacity);
        }
        match op {
            Op::Push { task, .. } if self.tasks.contains_key(&task.id) => {}
            Op::Push { task, place: to } => {
                self.arrivals += 1;
                let (state, place, arrival) = (State::Ready, String::new(), self.arrivals);
                self.put(Stored { task, state, place, arrival, due: now, token, strikes: 0 }, to);
            }
            Op::Remove { id } => drop(self.lift(&id, true)),
            Op::Requeue { id, queue, place, strikes } => {
                if let Some(mut stored) = self.lift(&id, !matches!(place, Place::Line(..))) {
                    (stored.task.queue, stored.token, stored.strikes) = (queue, token, strikes);
                    self.put(stored, place);
                }
            }
            Op::Rewrite { id, body } => {
                self.tasks.entry(id).and_modify(|stored| stored.task.body = body);
            }
            Op::Put { key, value, ttl } => drop(self.keys.insert(key, (value, expiry(ttl)))),
            Op::Delete { key } => drop(self.keys.remove(&key)),
            Op::Add { key, amount, ttl } => {
                let old = self.value(&key).and_then(|it| str::from_utf8(&it).ok()?.parse().ok());
                let sum = amount.saturating_add(old.unwrap_or(0)).to_string();
                self.keys.insert(key, (sum.into(), expiry(ttl)));
            }
            Op::Take { line, holder, ttl } => _ = self.permits.insert((holder, line), expiry(ttl)),
            Op::Release { line, holder } => _ = self.permits.remove(&(holder, line)),
            Op::Resize { line, capacity } => _ = self.lines.insert(line, capacity),
            _ => return Err(unknown(op)),
        }
        Ok(())
    }

    fn lift(&mut self, id: &str, ends_permits: bool) -> Option<Stored> {
        let stored = self.tasks.remove(id)?;
        let own = (id.to_owned(), String::new())..(format!("{id}\0"), String::new());
        self.permits.extract_if(own, |_, _| ends_permits).for_each(drop);
        Some(stored)
    }

    fn put(&mut self, mut stored: Stored, place: Place) {
        stored.due = match place {
            Place::At(time) => time,
            Place::After(delay) => self.now + delay,
            Place::Now | Place::Line(..) => stored.due.min(self.now),
        };
        (stored.state, stored.place) = match place {
            Place::Line(line, _) => (State::Parked, line),
            _ if stored.due > self.now => (State::Scheduled, String::new()),
            _ => (State::Ready, stored.task.queue.clone()),
        };
        self.tasks.insert(stored.task.id.clone(), stored);
    }

    fn first(&self, state: State, place: &str, most: usize) -> Vec<Stored> {
        self.list(state, place).into_iter().take(most).cloned().collect()
    }

    /// How many tasks a line would admit now.
    fn room(&self, line: &str) -> usize {
        match (self.lines[line], self.permits_on(line).count()) {
            (Capacity::Limit(limit), live) => (limit as usize).saturating_sub(live),
            (Capacity::Gate, live) => Claim::MAX * usize::from(live == 0),
        }
    }

    fn make_ready(&mut self) {
        let now = self.now;
        for stored in self.first(State::Scheduled, "", Claim::MAX) {
            if stored.due <= now {
                self.put(stored, Place::Now);
            }
        }
        let mut left = Claim::MAX;
        for (line, capacity) in self.lines.clone() {
            // A task that had a permit already leaves room for another.
            while let admitted = self.first(State::Parked, &line, self.room(&line).min(left))
                && !admitted.is_empty()
            {
                left -= admitted.len();
                for stored in admitted {
                    if capacity != Capacity::Gate {
                        self.permits.insert((stored.task.id.clone(), line.clone()), Time::MAX);
                    }
                    self.put(stored, Place::Now);
                }
            }
        }
        let parked = self.places(State::Parked);
        self.lines.retain(|line, _| parked.contains(line));
    }

    fn places(&self, state: State) -> BTreeSet<String> {
        self.tasks.values().filter(|it| it.state == state).map(|it| it.place.clone()).collect()
    }

    pub fn claim(&mut self, claim: &Claim<'_>) -> Claimed {
        self.make_ready();
        let (mut tasks, mut bytes) = (Vec::new(), 0);
        let max = if self.value(claim.lease).is_some() { claim.max.min(Claim::MAX) } else { 0 };
        for &(queue, most) in claim.queues {
            for stored in self.first(State::Ready, queue, most.min(max - tasks.len())) {
                if bytes < claim.max_bytes {
                    bytes += stored.task.body.len();
                    let (state, place) = (State::Claimed, claim.lease.into());
                    let stored = Stored { state, place, token: claim.token, ..stored };
                    self.tasks.insert(stored.task.id.clone(), stored.clone());
                    tasks.push(stored);
                }
            }
        }
        let opens = self.lines.iter().filter_map(|(line, &capacity)| match self.room(line) {
            0 if capacity == Capacity::Limit(0) => None,
            0 => self.permits_on(line).map(|(_, until)| until).min(),
            _ => Some(self.now),
        });
        let scheduled = self.list(State::Scheduled, "").first().map(|stored| stored.due);
        let next_due = opens.chain(scheduled).filter(|time| *time < Time::MAX).min();
        let waiting = self.places(State::Ready).into_iter().collect();
        Claimed { tasks, now: self.now, next_due, waiting }
    }
}
