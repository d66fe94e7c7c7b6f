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
/// Entries that are defined in the code can be read, disabled and run, but not replaced or removed.
///
/// ```
/// use std::time::Duration;
/// use huey::{Entry, Rule};
///
/// # #[huey::task] fn sync(tenant: u64) {}
/// # let huey = huey::Huey::builder("my-app").storage("memory://").build()?;
/// let schedule = huey.schedule();
/// schedule.save(Entry::new("sync/7", sync::task(7), Rule::every(Duration::from_secs(300))))?;
/// schedule.disable("sync/7")?;
/// assert!(!schedule.list("sync/", None, 10)?.items[0].enabled);
/// assert!(schedule.remove("sync/7")?);
/// # Ok::<(), huey::Error>(())
/// ```
#[derive(Clone)]
#[doc(alias = "beat")]
pub struct Schedule {
    reader: Arc<ResultReader>,
    statics: Arc<StaticEntries>,
}

/// The entries that come from the application's code. They are checked on first use.
#[derive(Default)]
pub(crate) struct StaticEntries {
    /// The entries from `#[task(cron = ..)]` and the like.
    pub of_tasks: Vec<fn() -> Entry>,
    /// The entries that were given to the builder.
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

    /// Adds an entry, or replaces the entry with the same name. The arguments are checked if this
    /// program knows the task. A replaced entry keeps its run count, and keeps its next run unless
    /// the rule has changed. Saving never fires the ticks that the entry has missed.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the name, the rule or the arguments are wrong, or if an entry from the
    /// code has that name.
    pub fn save(&self, entry: Entry) -> Result<()> {
        self.save_all([entry])
    }

    /// Saves many entries in few commits. If any entry is invalid, none is saved.
    pub fn save_all(&self, entries: impl IntoIterator<Item = Entry>) -> Result<()> {
        let store = self.store();
        let mut todo =
            entries.into_iter().map(|entry| self.checked(entry)).collect::<Result<Vec<_>>>()?;
        todo.iter().for_each(|(entry, _)| entry.log_warnings());
        while !todo.is_empty() {
            let now = store.client.time()?;
            let entry_keys: Vec<_> = todo.iter().map(|(entry, _)| entry_key(&entry.name)).collect();
            let mut txns = Vec::with_capacity(todo.len());
            for ((entry, ticks), seen) in todo.iter().zip(store.client.get(&entry_keys)?) {
                txns.push(self.replacing(entry, ticks, seen, now).write(self.sealer(), now));
            }
            // An entry that someone else has changed meanwhile is read and saved again.
            let mut refused = Vec::new();
            for (checked, verdict) in todo.into_iter().zip(store.client.commit_all(&txns)?) {
                if verdict != Verdict::Applied {
                    refused.push(checked);
                }
            }
            todo = refused;
        }
        Ok(())
    }

    /// Saves what `change` makes of a stored entry, or of none. If someone else changes the entry
    /// meanwhile, `change` is called again.
    pub(crate) fn update(
        &self,
        name: &str,
        change: &dyn Fn(Option<Entry>) -> Result<Entry>,
    ) -> Result<()> {
        self.refuse_static(name)?;
        let client = &self.store().client;
        loop {
            let seen = client.value(&entry_key(name))?;
            let (entry, ticks) =
                self.checked(change(seen.clone().map(|sealed| self.view(name, sealed)))?)?;
            let now = client.time()?;
            if client.apply(self.replacing(&entry, &ticks, seen, now).write(self.sealer(), now))? {
                entry.log_warnings();
                return Ok(());
            }
        }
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
    /// [`next`](Page::next) of the previous page. A malformed entry is listed with an
    /// [`error`](Entry::error).
    pub fn list(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Page<Entry>> {
        let after = after.unwrap_or_default();
        let limit = limit.clamp(1, 10_000);
        let mut all = BTreeMap::new();
        for (key, sealed) in self
            .store()
            .client
            .read(|storage| storage.scan(&entry_key(prefix), &entry_key(after), limit))?
        {
            let name = &key[keys::ENTRIES.len()..];
            all.insert(name.to_owned(), self.view(name, sealed));
        }
        for stored in self.statics()? {
            let name = &stored.entry.name;
            if name.starts_with(prefix) && name.as_str() > after {
                all.insert(name.clone(), self.current(stored)?.view());
            }
        }
        let items: Vec<_> = all.into_values().take(limit).collect();
        Ok(Page { next: items.get(limit - 1).map(|last| last.name.clone()), items })
    }

    /// Removes an entry, and says whether there was one.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if the entry is defined in the code. Such an entry can only be disabled.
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
            &self.store().client.read(|storage| storage.scan(&entry_key(prefix), "", 1000))?[..]
        {
            let removals = page
                .iter()
                .map(|(key, sealed)| self.removal(&key[keys::ENTRIES.len()..], sealed.clone()));
            removed += self.store().client.apply_all(removals)?;
        }
        Ok(removed)
    }

    /// Lets an entry fire again, from its next tick.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if there is no entry with this name.
    pub fn enable(&self, name: &str) -> Result<()> {
        self.edit(name, |stored, now| {
            if std::mem::take(&mut stored.state.disabled) {
                stored.skip_due_ticks(now);
            }
        })
    }

    /// Keeps an entry from firing.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if there is no entry with this name.
    pub fn disable(&self, name: &str) -> Result<()> {
        self.edit(name, |stored, _| stored.state.disabled = true)
    }

    /// Sets the time of an entry's last run. The next tick is then the first one after that time.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if there is no entry with this name.
    pub fn set_last_run_at<K>(&self, name: &str, time: impl Moment<K>) -> Result<()> {
        let time = Time::from(time.time());
        self.edit(name, |stored, _| {
            stored.state.last_run_at = Some(time);
            stored.count_from(time);
        })
    }

    /// Enqueues an entry's task now, even if it is disabled. That counts as a run, and does not
    /// move its next tick. `T` is the type of the task's result.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`] if there is no entry with this name, or if its arguments do not fit the
    /// task.
    pub fn run_now<T>(&self, name: &str) -> Result<Handle<T>> {
        loop {
            let mut stored = self.find_stored(name)?;
            let now = self.store().client.time()?;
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
            let mut stored = self.find_stored(name)?;
            let now = self.store().client.time()?;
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

    /// What to store for `entry`, given the value `seen` that is now stored under its name.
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
        // A one-off time that has already passed still fires. The caller was probably just slow,
        // and did not want an entry that never runs.
        let first = entry.rule.at.map(Time::from).or(stored.state.next);
        let Some(old) = old else {
            stored.state.last_run_at = entry.last_run_at.map(Time::from);
            stored.state.count = entry.total_run_count;
            let has_run = stored
                .state
                .last_run_at
                .is_some_and(|last| first.is_some_and(|first| first <= last));
            let given = entry
                .next_run
                .map(Time::from)
                .or(stored.state.last_run_at.and_then(|last| ticks.next(last)));
            stored.state.next = given.or(first.filter(|_| !has_run));
            return stored;
        };
        let is_unchanged =
            entry.enabled != old.state.disabled && entry.definition() == old.entry.definition();
        stored.indexed = old.indexed;
        stored.state = EntryState { disabled: !entry.enabled, ..old.state };
        if entry.rule != old.entry.rule {
            stored.state.last = now;
            stored.state.next = first;
        } else if !is_unchanged {
            stored.skip_missed_ticks(now);
        }
        stored
    }

    fn removal(&self, name: &str, sealed: Vec<u8>) -> Txn {
        let txn = Txn::new().if_key(entry_key(name), Some(sealed.clone())).delete(entry_key(name));
        let indexed =
            StoredEntry::open(self.sealer(), name, sealed).ok().and_then(|stored| stored.indexed);
        let txn = txn.add(keys::ENTRY_COUNT, -1, None);
        match indexed {
            Some(time) => txn.delete(index_key(time, name)),
            None => txn,
        }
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

    /// A static entry with its current state from the storage.
    fn current(&self, stored: &StoredEntry) -> Result<StoredEntry> {
        let mut seen = self.store().client.read(|storage| storage.get(&[&stored.key()]))?;
        Ok(stored.with_state(seen.values.pop().flatten(), seen.now, seen.now))
    }

    fn refuse_static(&self, name: &str) -> Result<()> {
        check_name("schedule entry's name", name)?;
        match self.find_static(name)? {
            Some(stored) => Err(stored.entry.invalid(
                "it comes from the code; change it there, or disable it with `schedule disable`",
            )),
            None => Ok(()),
        }
    }
}
