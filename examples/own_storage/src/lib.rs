//! A storage of your own, as plain as it can be: maps behind one mutex, searched from end to end.
//! Start from it, and move the maps into your database while the tests keep passing.

mod data;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use huey::storage::{
    Bell, Claim, Claimed, CommitId, Cursor, DUE, LATER, News, Op, Part, Result, State, Storage,
    Stored, Time, Topic, Txn, Values, Verdict, Watch,
};

use self::data::Data;

#[derive(Default)]
pub struct Maps {
    data: Mutex<Data>,
    bell: Bell,
}

impl Maps {
    /// Each call sees the data at one moment.
    fn data(&self) -> MutexGuard<'_, Data> {
        let mut data = self.data.lock().unwrap_or_else(PoisonError::into_inner);
        data.now = Time::now();
        data
    }
}

impl fmt::Display for Maps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("maps")
    }
}

impl Storage for Maps {
    fn commit(&self, id: CommitId, txns: &[Txn]) -> Result<Vec<Verdict>> {
        Txn::check(txns)?;
        let verdicts = self.data().commit(id, txns)?;
        self.bell.ring(News::WORK);
        self.bell.ring(&News::of(txns).keys);
        Ok(verdicts)
    }

    fn claim(&self, claim: &Claim<'_>) -> Result<Claimed> {
        Ok(self.data().claim(claim))
    }

    fn get(&self, keys: &[&str]) -> Result<Values> {
        let data = self.data();
        Ok(Values { now: data.now, values: keys.iter().map(|key| data.value(key)).collect() })
    }

    fn scan(&self, prefix: &str, after: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        let data = self.data();
        let keys = data.keys.keys().filter(|key| key.starts_with(prefix) && key.as_str() > after);
        Ok(keys.filter_map(|key| Some((key.clone(), data.value(key)?))).take(limit).collect())
    }

    fn scan_back(&self, from: &str, before: &str, limit: usize) -> Result<Vec<(String, Vec<u8>)>> {
        let data = self.data();
        let keys = data.keys.keys().rev().filter(|key| (from..before).contains(&key.as_str()));
        Ok(keys.filter_map(|key| Some((key.clone(), data.value(key)?))).take(limit).collect())
    }

    fn find(&self, ids: &[&str]) -> Result<Vec<Option<Stored>>> {
        let data = self.data();
        Ok(ids.iter().map(|&id| data.tasks.get(id).cloned()).collect())
    }

    fn list(
        &self,
        state: State,
        place: &str,
        after: Option<&Cursor>,
        limit: usize,
    ) -> Result<Vec<Stored>> {
        let (data, after) = (self.data(), after.map(|it| (it.rank, it.arrival)));
        let rest = data.list(state, place).into_iter().filter(|it| Some(data::order(it)) > after);
        Ok(rest.take(limit).cloned().collect())
    }

    fn counts(&self, state: State) -> Result<Vec<(String, u64)>> {
        let (data, mut counts) = (self.data(), BTreeMap::new());
        for stored in data.tasks.values().filter(|stored| stored.state == state) {
            let place = match state {
                State::Scheduled if stored.due <= data.now => DUE,
                State::Scheduled => LATER,
                _ => &stored.place,
            };
            *counts.entry(place.to_owned()).or_default() += 1;
        }
        Ok(counts.into_iter().collect())
    }

    fn holders(&self, line: &str) -> Result<Vec<String>> {
        Ok(self.data().permits_on(line).map(|(holder, _)| holder.to_owned()).collect())
    }

    fn export(&self, part: Part<'_>) -> Result<Vec<Op>> {
        let data = self.data();
        let left = |until: Time| (until < Time::MAX).then(|| until.since(data.now));
        Ok(match part {
            Part::Keys { prefix, after, limit } => (data.keys.iter())
                .filter(|(key, _)| key.starts_with(prefix) && key.as_str() > after)
                .take(limit)
                .map(|(key, it)| Op::Put { key: key.into(), value: it.0.clone(), ttl: left(it.1) })
                .collect(),
            Part::Permits { after, limit } => (data.permits.iter())
                .filter(|((holder, line), _)| (holder.as_str(), line.as_str()) > after)
                .take(limit)
                .map(|((holder, line), &until)| Op::Take {
                    line: line.into(),
                    holder: holder.into(),
                    ttl: left(until),
                })
                .collect(),
            Part::Lines(lines) => (data.lines.iter())
                .filter(|(line, _)| lines.contains(&line.as_str()))
                .map(|(line, &capacity)| Op::Resize { line: line.into(), capacity })
                .collect(),
            _ => return Err(data::unknown(part)),
        })
    }

    fn watch(&self, topic: Topic<'_>, waker: Waker) -> Watch {
        self.bell.watch(topic, waker)
    }

    fn sweep(&self, limit: usize) -> Result<usize> {
        let Data { keys, permits, now, .. } = &mut *self.data();
        let keys = keys.extract_if(.., |_, (_, until)| until <= now).take(limit).count();
        Ok(keys + permits.extract_if(.., |_, until| until <= now).take(limit).count())
    }
}
