//! Copying an instance to another storage. The source is only read.
//!
//! A key marks the target until the copy has been checked, and no consumer starts on it meanwhile.
//! Each write can be repeated, so a copy that was cut short is simply run again.

use std::collections::BTreeSet;

use huey_storage::{Capacity, Op, Part, Place, State, Stored, Txn};
use serde::Serialize;

use crate::admin::scan::{Observer, PAGE_SIZE, StoredKey, count_tasks, each_key, each_task};
use crate::client::Client;
use crate::format::keys;
use crate::store::Store;
use crate::types::error::{Error, Result};

/// What both storages were found to hold.
#[derive(Debug, Default, Serialize)]
pub struct Copied {
    /// Unfinished tasks.
    pub tasks: u64,
    /// The records of finished tasks.
    pub records: u64,
    /// Schedule entries that are not from the code.
    pub entries: u64,
    /// Values, counters, and the state of workflows and of the schedule.
    pub other_keys: u64,
}

struct Copy<'a> {
    from: &'a Client,
    to: &'a Client,
}

pub(crate) fn copy_to(store: &Store, url: &str, observer: Observer<'_>) -> Result<Copied> {
    let to = Client::new(huey_storage::open(url, &store.config.name)?);
    let copy = Copy { from: &store.client, to: &to };
    copy.check_idle()?;
    if copy.begin()? {
        observer("checking what was copied before", 0, None);
        copy.prune()?;
    }
    copy.tasks(observer)?;
    copy.keys(observer)?;
    each_permit(copy.from, copy.to, |line, holder, ttl| Txn::new().take(line, holder, ttl))?;
    let copied = copy.check(observer)?;
    copy.check_idle()?;
    to.apply(Txn::new().delete(keys::COPYING))?;
    Ok(copied)
}

pub(crate) fn refuse_unfinished_copy(store: &Store) -> Result<()> {
    let Some(source) = store.client.value(keys::COPYING)? else { return Ok(()) };
    let (target, source) = (store.client.storage(), String::from_utf8_lossy(&source));
    Err(Error::Invalid(format!("{target} is an unfinished copy of {source}; run `copy` again")))
}

impl Copy<'_> {
    fn check_idle(&self) -> Result<()> {
        for client in [self.from, self.to] {
            if let Some((consumer, _)) = client.scan_all(keys::LEASES)?.first() {
                return Err(Error::Invalid(format!(
                    "consumer {consumer} is running on {}; stop it, or if it was killed, wait for its lease to end",
                    client.storage()
                )));
            }
        }
        Ok(())
    }

    /// Marks the target, and says whether it was marked already.
    fn begin(&self) -> Result<bool> {
        let (source, target) = (self.from.storage().to_string(), self.to.storage());
        let refuse = |why: &str| Err(Error::Invalid(why.into()));
        if self.from.value(keys::COPYING)?.is_some() {
            return refuse(&format!("{source} is itself an unfinished copy"));
        }
        match self.to.value(keys::COPYING)? {
            Some(mark) if mark == source.as_bytes() => return Ok(true),
            Some(mark) => {
                return refuse(&format!(
                    "{target} is an unfinished copy of {}",
                    String::from_utf8_lossy(&mark)
                ));
            }
            None => {}
        }
        // A consumer that has only idled there leaves nothing but the state of its static entries.
        let first = |after: &str| self.to.read(|storage| storage.scan("", after, 1));
        let is_idle_state =
            |found: Vec<(String, _)>| found.iter().all(|(key, _)| key.starts_with(keys::TICKS));
        if count_tasks(self.to)? > 0
            || !is_idle_state(first("")?)
            || !first(&keys::end_of(keys::TICKS))?.is_empty()
        {
            return refuse(&format!(
                "{target} already holds tasks or records of this instance; copy to one that has none"
            ));
        }
        self.to.apply(Txn::new().put(keys::COPYING, source.clone(), None))?;
        if self.from.value(keys::COPYING)?.is_some() {
            self.to.apply(Txn::new().delete(keys::COPYING))?;
            return refuse(&format!("{source} and {target} are the same storage"));
        }
        Ok(false)
    }

    /// Removes from the target what the source no longer has in that form.
    fn prune(&self) -> Result<()> {
        each_task(self.to, |page| {
            let stale = page
                .iter()
                .zip(find(self.from, page)?)
                .filter(|(copy, it)| !is_copy(copy, it.as_ref()));
            let txns: Vec<_> =
                stale.map(|(it, _)| Txn::new().remove(&it.task.id, it.token)).collect();
            Ok(self.to.commit_all(&txns).map(drop)?)
        })?;
        each_key(self.to, "", |page| {
            let keys: Vec<_> =
                page.iter().map(|it| &it.key).filter(|key| *key != keys::COPYING).collect();
            let gone = keys.iter().zip(self.from.get(&keys)?).filter(|(_, value)| value.is_none());
            Ok(self
                .to
                .commit_all(&gone.map(|(key, _)| Txn::new().delete(*key)).collect::<Vec<_>>())
                .map(drop)?)
        })?;
        each_permit(self.to, self.to, |line, holder, _| Txn::new().release(line, holder))
    }

    fn tasks(&self, observer: Observer<'_>) -> Result<()> {
        let (all, mut done) = (count_tasks(self.from)?, 0);
        each_task(self.from, |page| {
            let push = |it: &Stored| Txn::new().push(it.task.clone(), Place::At(it.due));
            self.to.commit_all(&page.iter().map(push).collect::<Vec<_>>())?;

            // A push cannot set strikes, nor keep the due time of a task that it parks.
            let moved: Vec<_> = page
                .iter()
                .filter(|it| it.state == State::Parked || it.strikes > 0)
                .cloned()
                .collect();
            let requeue = |(it, copy): (&Stored, Option<Stored>)| {
                let place = match it.state {
                    State::Parked => Place::Line(it.place.clone(), Capacity::Limit(0)),
                    _ => Place::At(it.due),
                };
                Some(Txn::new().requeue(
                    &it.task.id,
                    copy?.token,
                    &it.task.queue,
                    place,
                    it.strikes,
                ))
            };
            let mut txns: Vec<_> =
                moved.iter().zip(find(self.to, &moved)?).filter_map(requeue).collect();
            let lines: BTreeSet<_> =
                moved.iter().filter(|it| it.state == State::Parked).map(|it| &*it.place).collect();
            let lines = Vec::from_iter(lines);
            for op in self.from.read(|storage| storage.export(Part::Lines(&lines)))? {
                if let Op::Resize { line, capacity } = op {
                    txns.push(Txn::new().resize(line, capacity));
                }
            }
            self.to.commit_all(&txns)?;
            done += page.len() as u64;
            observer("tasks", done, Some(all));
            Ok(())
        })
    }

    fn keys(&self, observer: Observer<'_>) -> Result<()> {
        let mut done = 0;
        each_key(self.from, "", |page| {
            let put = |StoredKey { key, value, ttl }| Txn::new().put(key, value, ttl);
            done +=
                self.to.commit_all(&page.into_iter().map(put).collect::<Vec<_>>())?.len() as u64;
            observer("records and other keys", done, None);
            Ok(())
        })
    }

    /// Reads both storages again, and compares every task and key.
    fn check(&self, observer: Observer<'_>) -> Result<Copied> {
        let (mut copied, mut differences, mut seen) = (Copied::default(), 0, 0);
        let mut note = |count: usize, same: usize| {
            (seen, differences) = (seen + count as u64, differences + count - same);
            observer("checking", seen, None);
        };
        each_task(self.from, |page| {
            let copies = page.iter().zip(find(self.to, page)?);
            note(
                page.len(),
                copies
                    .filter(|(it, copy)| copy.as_ref().is_some_and(|copy| is_copy(copy, Some(it))))
                    .count(),
            );
            copied.tasks += page.len() as u64;
            Ok(())
        })?;
        each_key(self.from, "", |page| {
            let keys: Vec<_> = page.iter().map(|it| &it.key).collect();
            // One that is about to expire may have gone from the target first.
            let is_same = |(it, copy): &(&StoredKey, Option<Vec<u8>>)| {
                copy.as_ref()
                    .map_or(it.ttl.is_some_and(|ttl| ttl.as_secs() < 60), |copy| *copy == it.value)
            };
            note(page.len(), page.iter().zip(self.to.get(&keys)?).filter(is_same).count());
            for key in keys {
                *match &key[..key.find('/').map_or(0, |slash| slash + 1)] {
                    keys::DONE | keys::FAILED | keys::DROPPED => &mut copied.records,
                    keys::ENTRIES => &mut copied.entries,
                    _ => &mut copied.other_keys,
                } += 1;
            }
            Ok(())
        })?;
        let counts = [count_tasks(self.from)?, count_tasks(self.to)?];
        if differences == 0 && counts == [copied.tasks; 2] {
            return Ok(copied);
        }
        Err(Error::Invalid(format!(
            "the source has {} tasks and the copy {}, and {differences} tasks or keys differ; \
             stop whatever still enqueues, and run `copy` again",
            counts[0], counts[1]
        )))
    }
}

fn find(client: &Client, tasks: &[Stored]) -> Result<Vec<Option<Stored>>> {
    let ids: Vec<_> = tasks.iter().map(|stored| stored.task.id.as_str()).collect();
    Ok(client.read(|storage| storage.find(&ids))?)
}

fn is_copy(copy: &Stored, original: Option<&Stored>) -> bool {
    // A parked task's due time is never after its storage's clock, and the two clocks may differ.
    let spot =
        |it: &Stored| if it.state == State::Parked { Ok(it.place.clone()) } else { Err(it.due) };
    original.is_some_and(|it| {
        it.task == copy.task && it.strikes == copy.strikes && spot(it) == spot(copy)
    })
}

/// Commits on `to` a transaction for each permit of `from`, given its line, holder and time left.
fn each_permit(
    from: &Client,
    to: &Client,
    txn: fn(String, String, Option<std::time::Duration>) -> Txn,
) -> Result<()> {
    let mut last = (String::new(), String::new());
    loop {
        let takes = from
            .read(|it| it.export(Part::Permits { after: (&last.0, &last.1), limit: PAGE_SIZE }))?;
        let Some(Op::Take { line, holder, .. }) = takes.last() else { return Ok(()) };
        last = (holder.clone(), line.clone());
        let txns = takes.into_iter().filter_map(|op| match op {
            Op::Take { line, holder, ttl } => Some(txn(line, holder, ttl)),
            _ => None,
        });
        to.commit_all(&txns.collect::<Vec<_>>())?;
    }
}
