//! Rows in memory: all of `memory://`, and what the file backend rebuilds from its log.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Included, Unbounded};
use std::sync::Mutex;

use foldhash::HashMap;

use crate::local::Engine;
use crate::local::tables::{Answer, Change, Expired, Head, Line, Tables};
use crate::watch::locked;
use crate::{Result, State, Stored, Time};

/// Roughly what a row costs in a log, beside its body or value.
const ROW_BYTES: u64 = 128;

#[derive(Default)]
pub(crate) struct Memory(Mutex<Rows>);

impl From<Rows> for Memory {
    fn from(rows: Rows) -> Self {
        Self(Mutex::new(rows))
    }
}

impl Engine for Memory {
    fn read<T>(&self, work: impl FnOnce(&dyn Tables) -> Result<T>) -> Result<T> {
        work(&*locked(&self.0))
    }

    fn write<T>(&self, _: bool, work: impl FnOnce(&mut dyn Tables) -> Result<T>) -> Result<T> {
        work(&mut *locked(&self.0))
    }
}

#[derive(Default)]
pub(crate) struct Rows {
    tasks: BTreeMap<u64, Stored>,
    arrivals: HashMap<String, u64>,
    /// For each state and place, the rank and arrival of its tasks. No set is empty.
    lists: [BTreeMap<String, BTreeSet<(i64, u64)>>; 4],
    values: BTreeMap<String, (Vec<u8>, Time)>,
    expiries: BTreeSet<(Time, String)>,
    /// By holder and line.
    permits: BTreeMap<(String, String), Time>,
    /// Line, expiry and holder.
    permits_by_line: BTreeSet<(String, Time, String)>,
    lines: HashMap<String, Line>,
    wakes: BTreeSet<(Time, String)>,
    answers: HashMap<u64, Answer>,
    payload_bytes: u64,
    /// While this is set, every change is also appended to it, encoded.
    pub journal: Option<Vec<u8>>,
}

impl Rows {
    /// About the size of [`Rows::snapshot`] once encoded.
    pub fn size(&self) -> u64 {
        let rows = self.tasks.len() + self.values.len() + self.permits.len() + self.answers.len();
        self.payload_bytes + ROW_BYTES * (rows + self.lines.len()) as u64
    }

    /// The changes that rebuild these rows from nothing.
    pub fn snapshot(&self) -> impl Iterator<Item = Change<'_>> {
        let tasks = self.tasks.values().map(|stored| Change::Insert(Cow::Borrowed(stored)));
        let values =
            self.values.iter().map(|(key, (value, until))| Change::Put(key, value, *until));
        let permits = self.permits_by_line.iter();
        let answers = self.answers.iter();
        tasks
            .chain(values)
            .chain(permits.map(|(line, until, holder)| Change::Permit(line, holder, Some(*until))))
            .chain(self.lines.iter().map(|(name, line)| Change::Line(name, Some(*line))))
            .chain(answers.map(|(sender, last)| Change::Answer(*sender, Some(Cow::Borrowed(last)))))
    }

    fn list(&self, state: State, place: &str) -> Option<&BTreeSet<(i64, u64)>> {
        self.lists[state as usize].get(place)
    }

    fn set_value(&mut self, key: &str, new: Option<(&[u8], Time)>) {
        if let Some((key, (value, expires))) = self.values.remove_entry(key) {
            self.payload_bytes -= (key.len() + value.len()) as u64;
            self.expiries.remove(&(expires, key));
        }
        if let Some((value, expires)) = new {
            self.payload_bytes += (key.len() + value.len()) as u64;
            self.values.insert(key.into(), (value.to_vec(), expires));
            if expires < Time::MAX {
                self.expiries.insert((expires, key.into()));
            }
        }
    }
}

fn position(stored: &Stored) -> (i64, u64) {
    (stored.state.rank(stored.task.priority, stored.due), stored.arrival)
}

fn enlist(lists: &mut [BTreeMap<String, BTreeSet<(i64, u64)>>; 4], stored: &Stored) {
    let places = &mut lists[stored.state as usize];
    match places.get_mut(&stored.place) {
        Some(list) => list.insert(position(stored)),
        None => places.entry(stored.place.clone()).or_default().insert(position(stored)),
    };
}

fn delist(lists: &mut [BTreeMap<String, BTreeSet<(i64, u64)>>; 4], stored: &Stored) {
    let places = &mut lists[stored.state as usize];
    if let Some(list) = places.get_mut(&stored.place) {
        list.remove(&position(stored));
        if list.is_empty() {
            places.remove(&stored.place);
        }
    }
}

impl Tables for Rows {
    fn apply(&mut self, change: Change<'_>) -> Result<()> {
        if let Some(journal) = &mut self.journal {
            crate::file::encode(journal, &change)?;
        }
        match change {
            Change::Insert(stored) => {
                enlist(&mut self.lists, &stored);
                self.payload_bytes += stored.task.body.len() as u64;
                self.arrivals.insert(stored.task.id.clone(), stored.arrival);
                self.tasks.insert(stored.arrival, stored.into_owned());
            }
            Change::Move(arrival, spot) => {
                if let Some(stored) = self.tasks.get_mut(&arrival) {
                    delist(&mut self.lists, stored);
                    spot.place.clone_into(&mut stored.place);
                    spot.queue.clone_into(&mut stored.task.queue);
                    (stored.state, stored.task.priority) = (spot.state, spot.priority);
                    (stored.due, stored.token) = (spot.due, spot.token);
                    stored.strikes = spot.strikes;
                    enlist(&mut self.lists, stored);
                }
            }
            Change::Remove(arrival) => {
                if let Some(stored) = self.tasks.remove(&arrival) {
                    delist(&mut self.lists, &stored);
                    self.payload_bytes -= stored.task.body.len() as u64;
                    self.arrivals.remove(&stored.task.id);
                }
            }
            Change::Body(arrival, body) => {
                if let Some(stored) = self.tasks.get_mut(&arrival) {
                    self.payload_bytes += body.len() as u64;
                    self.payload_bytes -= stored.task.body.len() as u64;
                    stored.task.body = body.to_vec();
                }
            }
            Change::Put(key, value, expires) => self.set_value(key, Some((value, expires))),
            Change::Delete(key) => self.set_value(key, None),
            Change::Permit(line, holder, expires) => {
                let permit = (holder.to_owned(), line.to_owned());
                if let Some(old) = self.permits.remove(&permit) {
                    self.permits_by_line.remove(&(line.into(), old, holder.into()));
                }
                if let Some(expires) = expires {
                    self.permits.insert(permit, expires);
                    self.permits_by_line.insert((line.into(), expires, holder.into()));
                }
            }
            Change::Line(name, line) => {
                if let Some((name, old)) = self.lines.remove_entry(name) {
                    self.wakes.remove(&(old.wake, name));
                }
                if let Some(line) = line {
                    self.lines.insert(name.into(), line);
                    self.wakes.insert((line.wake, name.into()));
                }
            }
            Change::Answer(sender, Some(last)) => {
                self.answers.insert(sender, last.into_owned());
            }
            Change::Answer(sender, None) => {
                self.answers.remove(&sender);
            }
        }
        Ok(())
    }

    fn last_arrival(&self) -> Result<u64> {
        Ok(self.tasks.last_key_value().map_or(0, |(arrival, _)| *arrival))
    }

    fn head(&self, id: &str) -> Result<Option<Head>> {
        let stored = self.arrivals.get(id).and_then(|arrival| self.tasks.get(arrival));
        Ok(stored.map(|&Stored { ref task, arrival, due, token, .. }| Head {
            arrival,
            priority: task.priority,
            due,
            token,
        }))
    }

    fn task(&self, id: &str) -> Result<Option<Stored>> {
        Ok(self.arrivals.get(id).and_then(|arrival| self.tasks.get(arrival)).cloned())
    }

    fn walk(
        &self,
        state: State,
        place: &str,
        after: (i64, u64),
        visit: &mut dyn FnMut(Stored) -> bool,
    ) -> Result<()> {
        if let Some(list) = self.list(state, place) {
            let rest = list.range((Excluded(after), Unbounded));
            rest.filter_map(|(_, arrival)| self.tasks.get(arrival)).cloned().all(visit);
        }
        Ok(())
    }

    fn first_rank(&self, state: State, place: &str) -> Result<Option<i64>> {
        Ok(self.list(state, place).and_then(BTreeSet::first).map(|(rank, _)| *rank))
    }

    fn places(&self, state: State) -> Result<Vec<String>> {
        Ok(self.lists[state as usize].keys().cloned().collect())
    }

    fn count(&self, state: State, place: &str, up_to_rank: i64) -> Result<u64> {
        Ok(self.list(state, place).map_or(0, |list| match up_to_rank {
            i64::MAX => list.len(),
            _ => list.range(..=(up_to_rank, u64::MAX)).count(),
        }) as u64)
    }

    fn value(&self, key: &str, now: Time) -> Result<Option<Vec<u8>>> {
        Ok(self.values.get(key).filter(|(_, until)| *until > now).map(|(value, _)| value.clone()))
    }

    fn entries(
        &self,
        from: &str,
        now: Time,
        visit: &mut dyn FnMut(&str, &[u8], Time) -> bool,
    ) -> Result<()> {
        let rest = self.values.range::<str, _>((Included(from), Unbounded));
        rest.filter(|(_, (_, until))| *until > now)
            .all(|(key, (value, until))| visit(key, value, *until));
        Ok(())
    }

    fn last_entries(
        &self,
        from: &str,
        before: &str,
        now: Time,
        limit: usize,
    ) -> Result<Vec<(String, Vec<u8>)>> {
        let range = self.values.range::<str, _>((Included(from), Excluded(before)));
        let live = range.rev().filter(|(_, (_, until))| *until > now).take(limit);
        Ok(live.map(|(key, (value, _))| (key.clone(), value.clone())).collect())
    }

    fn any_permit(&self) -> Result<bool> {
        Ok(!self.permits.is_empty())
    }

    fn permit(&self, line: &str, holder: &str) -> Result<Option<Time>> {
        Ok(self.permits.get(&(holder.into(), line.into())).copied())
    }

    fn permits(&self, line: &str, now: Time, limit: usize) -> Result<Vec<(String, Time)>> {
        let from = (line.to_owned(), Time::from(now.micros() + 1), String::new());
        let live = self.permits_by_line.range(from..).take_while(|(name, ..)| name == line);
        Ok(live.take(limit).map(|(_, expires, holder)| (holder.clone(), *expires)).collect())
    }

    fn all_permits(
        &self,
        after: (&str, &str),
        limit: usize,
    ) -> Result<Vec<(String, String, Time)>> {
        let rest = self.permits.range((Excluded((after.0.into(), after.1.into())), Unbounded));
        Ok(rest.take(limit).map(|((by, line), until)| (by.clone(), line.clone(), *until)).collect())
    }

    fn held(&self, holder: &str) -> Result<Vec<String>> {
        let rest = self.permits.range((holder.to_owned(), String::new())..).map(|(key, _)| key);
        Ok(rest.take_while(|(name, _)| name == holder).map(|(_, line)| line.clone()).collect())
    }

    fn line(&self, name: &str) -> Result<Option<Line>> {
        Ok(self.lines.get(name).copied())
    }

    fn next_line(&self) -> Result<Option<(String, Line)>> {
        Ok(self.wakes.first().and_then(|(_, name)| Some((name.clone(), *self.lines.get(name)?))))
    }

    fn answer(&self, sender: u64) -> Result<Option<Answer>> {
        Ok(self.answers.get(&sender).cloned())
    }

    fn expired(&self, now: Time, limit: usize) -> Result<Expired> {
        let keys = self.expiries.iter().take_while(|(expires, _)| *expires <= now);
        let permits = self.permits_by_line.iter().filter(|(_, expires, _)| *expires <= now);
        let answers = self.answers.iter().filter(|(_, answer)| answer.expires <= now);
        Ok(Expired {
            keys: keys.take(limit).map(|(_, key)| key.clone()).collect(),
            permits: permits.take(limit).map(|(line, _, by)| (line.clone(), by.clone())).collect(),
            senders: answers.take(limit).map(|(sender, _)| *sender).collect(),
        })
    }
}
