//! The schedule: entries from the code, and entries that are edited at run time.

mod entry;
pub(crate) mod redbeat;
mod rrule;
mod rule;
#[allow(missing_docs)]
mod scheduler;
mod slot;
mod ticks;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use huey_storage::{Time, Txn, Verdict};

pub use self::entry::{Entry, Missed};
pub use self::rule::{Crontab, Rule, crontab};
use self::scheduler::Firing;
pub use self::scheduler::Scheduler;
use self::slot::{Slot, entry_key, index_key};
use self::ticks::Ticks;
use crate::options::check_name;
use crate::{Error, Handle, Huey, Moment, Page, Result, keys};

/// An instance's schedule. A change takes effect within a second, on every consumer.
///
/// Entries from the code can be read, disabled and run, but not saved over or removed.
#[derive(Debug, Clone)]
pub struct Schedule(Huey);

/// The entries that a builder was given, and then all those from the code, checked and by name.
#[derive(Default)]
pub(crate) struct Statics {
    pub given: Vec<Entry>,
    checked: OnceLock<Result<Vec<Slot>>>,
}

impl Huey {
    /// The schedule.
    pub fn schedule(&self) -> Schedule {
        Schedule(self.clone())
    }
}

impl Schedule {
    /// Adds an entry, or replaces the one of its name. Its arguments are checked if this program
    /// knows the task. Its count stays, and so does its next run unless the rule has changed.
    /// Saving never fires the ticks that the entry has missed.
    pub fn save(&self, entry: Entry) -> Result<()> {
        self.save_all([entry])
    }

    /// Saves many entries in few commits. If one is wrong, none is saved.
    pub fn save_all(&self, entries: impl IntoIterator<Item = Entry>) -> Result<()> {
        let huey = &self.0;
        let mut todo =
            entries.into_iter().map(|entry| self.admit(entry)).collect::<Result<Vec<_>>>()?;
        todo.iter().for_each(|(entry, _)| entry.log_warnings());
        while !todo.is_empty() {
            let now = huey.link().time()?;
            let seen = huey
                .link()
                .get(&todo.iter().map(|(it, _)| entry_key(&it.name)).collect::<Vec<_>>())?;
            let write = |((entry, ticks), seen): (&(Entry, Ticks), _)| {
                self.replacing(entry, ticks, seen, now).write(huey, now)
            };
            let verdicts =
                huey.link().commit_all(&todo.iter().zip(seen).map(write).collect::<Vec<_>>())?;
            todo = todo
                .into_iter()
                .zip(verdicts)
                .filter(|it| it.1 != Verdict::Applied)
                .map(|it| it.0)
                .collect();
        }
        Ok(())
    }

    /// Says whether [`save`](Self::save) would accept an entry.
    #[doc(hidden)]
    pub fn check(&self, entry: Entry) -> Result<()> {
        self.admit(entry).map(drop)
    }

    /// The entry called `name`.
    pub fn get(&self, name: &str) -> Result<Option<Entry>> {
        check_name("schedule entry's name", name)?;
        match self.find_static(name)? {
            Some(slot) => Ok(Some(self.current(slot)?.view())),
            None => {
                Ok(self.0.link().value(&entry_key(name))?.map(|sealed| self.view(name, sealed)))
            }
        }
    }

    /// Up to `limit` entries whose names start with `prefix`, in order of name. `after` is the
    /// [`next`](Page::next) of the page before. One that is malformed has an [`error`](Entry::error).
    pub fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Page<Entry>> {
        let (after, limit) = (after.unwrap_or_default(), limit.clamp(1, 10_000));
        let mut all = BTreeMap::new();
        for (key, sealed) in
            self.0.link().read(|it| it.scan(&entry_key(prefix), &entry_key(after), limit))?
        {
            let name = &key[keys::ENTRIES.len()..];
            all.insert(name.to_owned(), self.view(name, sealed));
        }
        for slot in self
            .statics()?
            .iter()
            .filter(|it| it.entry.name.starts_with(prefix) && *it.entry.name > *after)
        {
            all.insert(slot.entry.name.clone(), self.current(slot)?.view());
        }
        let items: Vec<_> = all.into_values().take(limit).collect();
        Ok(Page { next: items.get(limit - 1).map(|last| last.name.clone()), items })
    }

    /// Removes an entry, and says whether there was one.
    pub fn remove(&self, name: &str) -> Result<bool> {
        self.refuse_static(name)?;
        while let Some(sealed) = self.0.link().value(&entry_key(name))? {
            if self.0.link().apply(self.removal(name, sealed))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Removes the dynamic entries whose names start with `prefix`, and returns how many.
    pub fn remove_prefix(&self, prefix: &str) -> Result<usize> {
        let mut removed = 0;
        while let page @ [_, ..] =
            &self.0.link().read(|it| it.scan(&entry_key(prefix), "", 1000))?[..]
        {
            let txns: Vec<_> = page
                .iter()
                .map(|(key, it)| self.removal(&key[keys::ENTRIES.len()..], it.clone()))
                .collect();
            removed += self
                .0
                .link()
                .commit_all(&txns)?
                .iter()
                .filter(|it| **it == Verdict::Applied)
                .count();
        }
        Ok(removed)
    }

    /// Lets an entry fire again, from its next tick.
    pub fn enable(&self, name: &str) -> Result<()> {
        self.edit(name, |slot, now| {
            if std::mem::take(&mut slot.state.disabled) {
                slot.pass(now);
            }
        })
    }

    /// Keeps an entry from firing.
    pub fn disable(&self, name: &str) -> Result<()> {
        self.edit(name, |slot, _| slot.state.disabled = true)
    }

    /// Says when an entry last ran. Its next tick is then the first after that.
    pub fn set_last_run_at<K>(&self, name: &str, time: impl Moment<K>) -> Result<()> {
        let time = Time::from(time.time());
        self.edit(name, |slot, _| {
            slot.state.last_run_at = Some(time);
            slot.count_from(time);
        })
    }

    /// Enqueues an entry's task now, even if it is disabled. That counts as a run, and does not
    /// move its next tick. `T` is the type of the task's result.
    pub fn run_now<T>(&self, name: &str) -> Result<Handle<T>> {
        loop {
            let (mut slot, now) = (self.slot(name)?, self.0.link().time()?);
            let mut firing =
                Firing::new(&self.0, &Entry { jitter: None, ..slot.entry.clone() }, &[now])?;
            slot.record(&firing.ids, now);
            let handle = self.0.handle(firing.ids.concat());
            firing.txn = slot.write(&self.0, now).and(firing.txn);
            if Firing::commit(&self.0, vec![firing])? == [true] {
                self.0.link().enqueued();
                return Ok(handle);
            }
        }
    }

    fn edit(&self, name: &str, change: impl Fn(&mut Slot, Time)) -> Result<()> {
        loop {
            let (mut slot, now) = (self.slot(name)?, self.0.link().time()?);
            change(&mut slot, now);
            if self.0.link().apply(slot.write(&self.0, now))? {
                return Ok(());
            }
        }
    }

    fn slot(&self, name: &str) -> Result<Slot> {
        check_name("schedule entry's name", name)?;
        if let Some(slot) = self.find_static(name)? {
            return self.current(slot);
        }
        let sealed = self.0.link().value(&entry_key(name))?;
        Slot::open(
            &self.0,
            name,
            sealed.ok_or_else(|| Error::Invalid(format!("there is no schedule entry {name:?}")))?,
        )
    }

    fn view(&self, name: &str, sealed: Vec<u8>) -> Entry {
        let malformed = |error: Error| Entry {
            name: name.into(),
            error: Some(error.to_string()),
            ..Entry::default()
        };
        Slot::open(&self.0, name, sealed).map_or_else(malformed, Slot::view)
    }

    fn admit(&self, entry: Entry) -> Result<(Entry, Ticks)> {
        self.refuse_static(&entry.name)?;
        Entry { is_static: false, ..entry }.checked(&self.0)
    }

    /// `entry` in the place of whatever is stored under its name.
    fn replacing(&self, entry: &Entry, ticks: &Ticks, seen: Option<Vec<u8>>, now: Time) -> Slot {
        let old = seen.clone().and_then(|sealed| Slot::open(&self.0, &entry.name, sealed).ok());
        let mut slot = Slot { seen, ..Slot::fresh(entry.clone(), ticks.clone(), now) };
        // A time that has just passed is more likely a slow caller than a wish for nothing.
        let first = entry.rule.at.map(Time::from).or(slot.state.next);
        let Some(old) = old else {
            (slot.state.last_run_at, slot.state.count) =
                (entry.last_run_at.map(Time::from), entry.total_run_count);
            let has_run =
                slot.state.last_run_at.is_some_and(|last| first.is_some_and(|first| first <= last));
            let given = entry
                .next_run
                .map(Time::from)
                .or(slot.state.last_run_at.and_then(|it| ticks.next(it)));
            slot.state.next = given.or(first.filter(|_| !has_run));
            return slot;
        };
        let is_unchanged =
            entry.enabled != old.state.disabled && entry.definition() == old.entry.definition();
        (slot.indexed, slot.state) =
            (old.indexed, slot::State { disabled: !entry.enabled, ..old.state });
        if entry.rule != old.entry.rule {
            (slot.state.last, slot.state.next) = (now, first);
        } else if !is_unchanged {
            slot.skip_to(now);
        }
        slot
    }

    fn removal(&self, name: &str, sealed: Vec<u8>) -> Txn {
        let txn = Txn::new().if_key(entry_key(name), Some(sealed.clone())).delete(entry_key(name));
        let indexed = Slot::open(&self.0, name, sealed).ok().and_then(|slot| slot.indexed);
        indexed.into_iter().fold(txn.add(keys::ENTRY_COUNT, -1, None), |txn, time| {
            txn.delete(index_key(time, name))
        })
    }

    fn statics(&self) -> Result<&[Slot]> {
        let (huey, statics) = (&self.0, &self.0.config.statics);
        let checked = statics.checked.get_or_init(|| {
            let marked = huey.registry().tasks().iter().filter_map(|task| Some(task.entry?()));
            let mut slots = BTreeMap::new();
            for entry in marked.chain(statics.given.iter().cloned()) {
                let (entry, ticks) = Entry { is_static: true, ..entry }.checked(huey)?;
                entry.log_warnings();
                if let Some(other) =
                    slots.insert(entry.name.clone(), Slot::fresh(entry, ticks, Time::MAX))
                {
                    return Err(other.entry.wrong("the code has two of that name"));
                }
            }
            Ok(slots.into_values().collect())
        });
        checked.as_deref().map_err(Error::clone)
    }

    /// The entries from the code, without their state.
    #[doc(hidden)]
    pub fn in_code(&self) -> Result<Vec<Entry>> {
        Ok(self.statics()?.iter().map(|slot| slot.entry.clone()).collect())
    }

    fn find_static(&self, name: &str) -> Result<Option<&Slot>> {
        Ok(self.statics()?.iter().find(|slot| slot.entry.name == name))
    }

    fn current(&self, slot: &Slot) -> Result<Slot> {
        let mut seen = self.0.link().read(|storage| storage.get(&[&slot.key()]))?;
        Ok(slot.with_state(seen.values.pop().flatten(), seen.now, seen.now))
    }

    fn refuse_static(&self, name: &str) -> Result<()> {
        check_name("schedule entry's name", name)?;
        match self.find_static(name)? {
            Some(slot) => {
                Err(slot.entry.wrong("it comes from the code; change it there, or disable it"))
            }
            None => Ok(()),
        }
    }
}
