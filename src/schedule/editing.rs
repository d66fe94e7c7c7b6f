//! Reading and editing the schedule.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use huey_storage::{Time, Txn, Verdict};

use crate::format::envelope::Sealer;
use crate::format::keys;
use crate::results::handle::Handle;
use crate::results::status::ResultReader;
use crate::schedule::entry::Entry;
use crate::schedule::firing::Firing;
use crate::schedule::stored::{EntryState, StoredEntry, entry_key, index_key};
use crate::schedule::ticks::Ticks;
use crate::store::Store;
use crate::types::error::{Error, Result};
use crate::types::moment::Moment;
use crate::types::names::check_name;
use crate::types::record::Page;

/// An instance's schedule. A change takes effect within a second, on every consumer.
///
/// Entries from the code can be read, disabled and run, but not saved over or removed.
#[derive(Clone)]
pub struct Schedule {
    reader: Arc<ResultReader>,
    statics: Arc<StaticEntries>,
}

/// The entries that come from the application's code. They are checked on first use.
#[derive(Default)]
pub(crate) struct StaticEntries {
    /// Those from `#[task(cron = ..)]` and the like.
    pub of_tasks: Vec<fn() -> Entry>,
    /// Those that were given to the builder.
    pub given: Vec<Entry>,
    checked: OnceLock<Result<Vec<StoredEntry>>>,
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Schedule").field(&self.store().config.name).finish()
    }
}

impl Schedule {
    pub(crate) fn new(reader: Arc<ResultReader>, statics: Arc<StaticEntries>) -> Self {
        Self { reader, statics }
    }

    pub(super) fn store(&self) -> &Store {
        &self.reader.store
    }

    fn sealer(&self) -> &Sealer {
        &self.store().config.sealer
    }

    /// Adds an entry, or replaces the one of its name. Its arguments are checked if this program
    /// knows the task. Its count stays, and so does its next run unless the rule has changed.
    /// Saving never fires the ticks that the entry has missed.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the name, the rule or the arguments are wrong, or if an entry from the
    /// code has that name.
    pub fn save(&self, entry: Entry) -> Result<()> {
        self.save_all([entry])
    }

    /// Saves many entries in few commits. If one is wrong, none is saved.
    pub fn save_all(&self, entries: impl IntoIterator<Item = Entry>) -> Result<()> {
        let store = self.store();
        let mut todo =
            entries.into_iter().map(|entry| self.checked(entry)).collect::<Result<Vec<_>>>()?;
        todo.iter().for_each(|(entry, _)| entry.log_warnings());
        while !todo.is_empty() {
            let now = store.client.time()?;
            let seen = store
                .client
                .get(&todo.iter().map(|(it, _)| entry_key(&it.name)).collect::<Vec<_>>())?;
            let write = |((entry, ticks), seen): (&(Entry, Ticks), _)| {
                self.replacing(entry, ticks, seen, now).write(self.sealer(), now)
            };
            let verdicts =
                store.client.commit_all(&todo.iter().zip(seen).map(write).collect::<Vec<_>>())?;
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
    pub(crate) fn check(&self, entry: Entry) -> Result<()> {
        self.checked(entry).map(drop)
    }

    /// The entry called `name`.
    pub fn get(&self, name: &str) -> Result<Option<Entry>> {
        check_name("schedule entry's name", name)?;
        match self.find_static(name)? {
            Some(stored) => Ok(Some(self.current(stored)?.view())),
            None => Ok(self
                .store()
                .client
                .value(&entry_key(name))?
                .map(|sealed| self.view(name, sealed))),
        }
    }

    /// Up to `limit` entries whose names start with `prefix`, in order of name. `after` is the
    /// [`next`](Page::next) of the page before. One that is malformed has an [`error`](Entry::error).
    pub fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Page<Entry>> {
        let (after, limit) = (after.unwrap_or_default(), limit.clamp(1, 10_000));
        let mut all = BTreeMap::new();
        for (key, sealed) in
            self.store().client.read(|it| it.scan(&entry_key(prefix), &entry_key(after), limit))?
        {
            let name = &key[keys::ENTRIES.len()..];
            all.insert(name.to_owned(), self.view(name, sealed));
        }
        for stored in self
            .statics()?
            .iter()
            .filter(|it| it.entry.name.starts_with(prefix) && *it.entry.name > *after)
        {
            all.insert(stored.entry.name.clone(), self.current(stored)?.view());
        }
        let items: Vec<_> = all.into_values().take(limit).collect();
        Ok(Page { next: items.get(limit - 1).map(|last| last.name.clone()), items })
    }

    /// Removes an entry, and says whether there was one.
    pub fn remove(&self, name: &str) -> Result<bool> {
        self.refuse_static(name)?;
        while let Some(sealed) = self.store().client.value(&entry_key(name))? {
            if self.store().client.apply(self.removal(name, sealed))? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Removes the dynamic entries whose names start with `prefix`, and returns how many.
    pub fn remove_prefix(&self, prefix: &str) -> Result<usize> {
        let mut removed = 0;
        while let page @ [_, ..] =
            &self.store().client.read(|it| it.scan(&entry_key(prefix), "", 1000))?[..]
        {
            let txns: Vec<_> = page
                .iter()
                .map(|(key, it)| self.removal(&key[keys::ENTRIES.len()..], it.clone()))
                .collect();
            removed += self
                .store()
                .client
                .commit_all(&txns)?
                .iter()
                .filter(|it| **it == Verdict::Applied)
                .count();
        }
        Ok(removed)
    }

    /// Lets an entry fire again, from its next tick.
    pub fn enable(&self, name: &str) -> Result<()> {
        self.edit(name, |stored, now| {
            if std::mem::take(&mut stored.state.disabled) {
                stored.pass(now);
            }
        })
    }

    /// Keeps an entry from firing.
    pub fn disable(&self, name: &str) -> Result<()> {
        self.edit(name, |stored, _| stored.state.disabled = true)
    }

    /// Says when an entry last ran. Its next tick is then the first after that.
    pub fn set_last_run_at<K>(&self, name: &str, time: impl Moment<K>) -> Result<()> {
        let time = Time::from(time.time());
        self.edit(name, |stored, _| {
            stored.state.last_run_at = Some(time);
            stored.count_from(time);
        })
    }

    /// Enqueues an entry's task now, even if it is disabled. That counts as a run, and does not
    /// move its next tick. `T` is the type of the task's result.
    pub fn run_now<T>(&self, name: &str) -> Result<Handle<T>> {
        loop {
            let (mut stored, now) = (self.find_stored(name)?, self.store().client.time()?);
            let mut firing =
                Firing::new(self.store(), &Entry { jitter: None, ..stored.entry.clone() }, &[now])?;
            stored.count_runs(&firing.ids, now);
            let handle = Handle::new(&self.reader, firing.ids.concat().into(), false);
            firing.txn = stored.write(self.sealer(), now).and(firing.txn);
            if Firing::commit(self.store(), vec![firing])? == [true] {
                self.store().client.run_if_immediate();
                return Ok(handle);
            }
        }
    }

    fn edit(&self, name: &str, change: impl Fn(&mut StoredEntry, Time)) -> Result<()> {
        loop {
            let (mut stored, now) = (self.find_stored(name)?, self.store().client.time()?);
            change(&mut stored, now);
            if self.store().client.apply(stored.write(self.sealer(), now))? {
                return Ok(());
            }
        }
    }

    fn find_stored(&self, name: &str) -> Result<StoredEntry> {
        check_name("schedule entry's name", name)?;
        if let Some(stored) = self.find_static(name)? {
            return self.current(stored);
        }
        let sealed = self.store().client.value(&entry_key(name))?;
        StoredEntry::open(
            self.sealer(),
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
        StoredEntry::open(self.sealer(), name, sealed).map_or_else(malformed, StoredEntry::view)
    }

    fn checked(&self, entry: Entry) -> Result<(Entry, Ticks)> {
        self.refuse_static(&entry.name)?;
        Entry { is_static: false, ..entry }.checked(&self.store().config)
    }

    /// `entry` in the place of whatever is stored under its name.
    fn replacing(
        &self,
        entry: &Entry,
        ticks: &Ticks,
        seen: Option<Vec<u8>>,
        now: Time,
    ) -> StoredEntry {
        let old = seen
            .clone()
            .and_then(|sealed| StoredEntry::open(self.sealer(), &entry.name, sealed).ok());
        let mut stored =
            StoredEntry { seen, ..StoredEntry::fresh(entry.clone(), ticks.clone(), now) };
        // A time that has just passed is more likely a slow caller than a wish for nothing.
        let first = entry.rule.at.map(Time::from).or(stored.state.next);
        let Some(old) = old else {
            (stored.state.last_run_at, stored.state.count) =
                (entry.last_run_at.map(Time::from), entry.total_run_count);
            let has_run = stored
                .state
                .last_run_at
                .is_some_and(|last| first.is_some_and(|first| first <= last));
            let given = entry
                .next_run
                .map(Time::from)
                .or(stored.state.last_run_at.and_then(|it| ticks.next(it)));
            stored.state.next = given.or(first.filter(|_| !has_run));
            return stored;
        };
        let is_unchanged =
            entry.enabled != old.state.disabled && entry.definition() == old.entry.definition();
        (stored.indexed, stored.state) =
            (old.indexed, EntryState { disabled: !entry.enabled, ..old.state });
        if entry.rule != old.entry.rule {
            (stored.state.last, stored.state.next) = (now, first);
        } else if !is_unchanged {
            stored.skip_to(now);
        }
        stored
    }

    fn removal(&self, name: &str, sealed: Vec<u8>) -> Txn {
        let txn = Txn::new().if_key(entry_key(name), Some(sealed.clone())).delete(entry_key(name));
        let indexed =
            StoredEntry::open(self.sealer(), name, sealed).ok().and_then(|stored| stored.indexed);
        indexed.into_iter().fold(txn.add(keys::ENTRY_COUNT, -1, None), |txn, time| {
            txn.delete(index_key(time, name))
        })
    }

    pub(super) fn statics(&self) -> Result<&[StoredEntry]> {
        let statics = &self.statics;
        let checked = statics.checked.get_or_init(|| {
            let marked = statics.of_tasks.iter().map(|entry| entry());
            let mut entries = BTreeMap::new();
            for entry in marked.chain(statics.given.iter().cloned()) {
                let (entry, ticks) =
                    Entry { is_static: true, ..entry }.checked(&self.store().config)?;
                entry.log_warnings();
                if let Some(other) =
                    entries.insert(entry.name.clone(), StoredEntry::fresh(entry, ticks, Time::MAX))
                {
                    return Err(other.entry.invalid("the code has two of that name"));
                }
            }
            Ok(entries.into_values().collect())
        });
        checked.as_deref().map_err(Error::clone)
    }

    /// The entries from the code, without their state.
    pub(crate) fn in_code(&self) -> Result<Vec<Entry>> {
        Ok(self.statics()?.iter().map(|stored| stored.entry.clone()).collect())
    }

    fn find_static(&self, name: &str) -> Result<Option<&StoredEntry>> {
        Ok(self.statics()?.iter().find(|stored| stored.entry.name == name))
    }

    fn current(&self, stored: &StoredEntry) -> Result<StoredEntry> {
        let mut seen = self.store().client.read(|storage| storage.get(&[&stored.key()]))?;
        Ok(stored.with_state(seen.values.pop().flatten(), seen.now, seen.now))
    }

    fn refuse_static(&self, name: &str) -> Result<()> {
        check_name("schedule entry's name", name)?;
        match self.find_static(name)? {
            Some(stored) => {
                Err(stored.entry.invalid("it comes from the code; change it there, or disable it"))
            }
            None => Ok(()),
        }
    }
}
