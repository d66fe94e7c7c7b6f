//! Recognises the usual commit of a consumer, which only finishes tasks, stores their records and
//! counts them. Redis, Postgres and SQLite have a faster way to apply such a commit, which works only if
//! every guard holds. Otherwise it changes nothing, and the commit is sent again as steps.

use foldhash::{HashSet, HashSetExt};

use crate::compact::{Finish, Parts};
use crate::time::ttl_micros;
use crate::{Guard, Op, Txn};

/// A commit that names more counters than this is not a usual one.
const MAX_COUNTERS: usize = 8;

/// A key and its value. The key of a task's record is a word, a slash and the task's id.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub key: &'a str,
    pub value: &'a [u8],
    /// In microseconds.
    pub ttl: i64,
}

/// The contents of such a commit. No id or key comes twice.
pub(crate) struct Finishes<'a> {
    pub ids: Vec<&'a str>,
    pub tokens: Vec<i64>,
    pub records: Vec<Record<'a>>,
    /// The keys that are put by transactions which finish several tasks, other than their records.
    pub others: Vec<Record<'a>>,
    /// The counters, none of which expires, and the sum that is added to each.
    pub counters: Vec<&'a str>,
    pub sums: Vec<i64>,
}

/// The part of a key after its first slash.
fn tail(key: &str) -> Option<&str> {
    key.bytes().position(|byte| byte == b'/').map(|slash| &key[slash + 1..])
}

impl<'a> Finishes<'a> {
    /// Returns `None` if the transactions do anything else.
    pub fn of(txns: &'a [Txn]) -> Option<Self> {
        let mut all = Self {
            ids: Vec::with_capacity(txns.len()),
            tokens: Vec::with_capacity(txns.len()),
            records: Vec::with_capacity(txns.len()),
            others: Vec::new(),
            counters: Vec::new(),
            sums: Vec::new(),
        };
        txns.iter().try_for_each(|txn| all.add(txn))?;

        let mut ids = HashSet::with_capacity(all.ids.len());
        ids.extend(all.ids.iter().copied());
        let mut keys = HashSet::new();
        let is_unused = |key| !tail(key).is_some_and(|tail| ids.contains(tail)) && keys.insert(key);
        let mut other_keys = all.others.iter().map(|other| other.key).chain(all.counters.clone());
        let is_distinct = ids.len() == all.ids.len() && other_keys.all(is_unused);
        (is_distinct && !ids.is_empty()).then_some(all)
    }

    fn add_compact(&mut self, finish: &'a Finish) -> Option<()> {
        let (key, id) = finish.key_and_id();
        self.ids.push(id);
        self.tokens.push(finish.token.bits() as i64);
        if let Some((value, ttl)) = &finish.record {
            tail(key).filter(|tail| tail.len() == id.len())?;
            self.records.push(Record { key, value, ttl: ttl_micros(Some(*ttl)) });
        }
        self.count(finish.counter, 1)
    }

    fn add(&mut self, txn: &'a Txn) -> Option<()> {
        let Parts { finishes, guards, ops } = txn.parts();
        if !finishes.is_empty() {
            finishes.iter().try_for_each(|finish| self.add_compact(finish))?;
            return ops.iter().try_for_each(|op| self.add_other(op));
        }
        let ([Guard::Token { id, token }], [Op::Remove { id: removed }, ops @ ..]) = (guards, ops)
        else {
            return None;
        };
        self.ids.push(id);
        self.tokens.push(token.bits() as i64);
        let mut has_record = false;
        for op in ops {
            match op {
                Op::Put { key, value, ttl } if !has_record && tail(key) == Some(id) => {
                    has_record = true;
                    self.records.push(Record { key, value, ttl: ttl_micros(*ttl) });
                }
                Op::Add { key, amount, ttl: None } => self.count(key, *amount)?,
                _ => return None,
            }
        }
        (id == removed).then_some(())
    }

    fn add_other(&mut self, op: &'a Op) -> Option<()> {
        match op {
            Op::Put { key, value, ttl } => {
                self.others.push(Record { key, value, ttl: ttl_micros(*ttl) });
                Some(())
            }
            Op::Add { key, amount, ttl: None } => self.count(key, *amount),
            _ => None,
        }
    }

    fn count(&mut self, key: &'a str, amount: i64) -> Option<()> {
        match self.counters.iter().position(|known| *known == key) {
            Some(index) => self.sums[index] = self.sums[index].checked_add(amount)?,
            None => {
                self.counters.push(key);
                self.sums.push(amount);
            }
        }
        (self.counters.len() <= MAX_COUNTERS).then_some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Token;

    fn finish(id: &str) -> Txn {
        Txn::new().remove(id, Token::default()).put(format!("done/{id}"), "", None)
    }

    #[test]
    fn additions_to_one_counter_are_summed() {
        let txns = ["a", "b", "c"].map(|id| finish(id).add("count/done", 2, None));
        let finishes = Finishes::of(&txns).unwrap();
        assert_eq!((finishes.counters, finishes.sums), (vec!["count/done"], vec![6]));
    }

    #[test]
    fn a_commit_whose_order_matters_is_not_recognised() {
        for second in [
            finish("a"),
            finish("b").put("done/a", "", None),
            finish("b").put("done/b", "again", None),
            finish("b").add("done/a", 1, None),
            finish("b").delete("done/a"),
            finish("b").if_key("done/a", None),
        ] {
            assert!(Finishes::of(&[finish("a"), second.clone()]).is_none(), "{second:?}");
        }
    }
}
