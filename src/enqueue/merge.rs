//! Merges any number of calls that have the same unique key into one transaction.
//!
//! The task that holds the key is called the *holder*. The calls are applied in order to a copy of
//! the holder in memory, and the transaction is guarded by what was read. The cost is therefore
//! linear in the number of calls.

use std::collections::HashMap;

use huey_storage::{Capacity, Place, State, Stored, Task, Time, Txn};

use crate::client::Client;
use crate::enqueue::plan::Message;
use crate::format::header::Header;
use crate::format::message;
use crate::format::sequence::Sequence;
use crate::format::tags::MAX_TAGS;
use crate::format::unique_key::{DuplicateOf, UniqueKey, waiters_line};
use crate::store::Store;
use crate::task::loaded::LoadedTask;
use crate::types::error::Result;
use crate::types::id::TaskId;
use crate::types::options::Options;

/// The state of one unique key while calls are applied to it.
pub(crate) struct Merge<'a> {
    store: &'a Store,
    /// The key's value as it was read.
    found: Option<Vec<u8>>,
    holder: Holder,
    /// Whether other tasks wait, or may wait, for the holder.
    has_waiters: bool,
    /// The transaction that gives the key to the holder, if the holder is one of the new calls.
    take: Txn,
    /// The other changes that have been decided.
    txn: Txn,
}

/// The task that holds the key.
enum Holder {
    None,
    /// The task with this id has finished but its key remains, as happens with `unique_for`.
    Finished(String),
    Stored {
        task: Box<LoadedTask>,
        /// A guard that holds only while the task has not started, or `None` if it may be running.
        if_unstarted: Option<Txn>,
        /// The earlier start time, if a call with `pull_forward` has moved the task.
        sooner: Option<Place>,
    },
    /// The holder has yet to be pushed. It is a new call, or a stored task that a call has
    /// replaced.
    Pushed {
        message: Box<Message>,
        options: Box<Options>,
    },
}

impl<'a> Merge<'a> {
    /// Reads the holders of some keys, given the keys' values.
    pub fn read_all(store: &'a Store, found: Vec<Option<Vec<u8>>>) -> Result<Vec<Self>> {
        let client = &store.client;
        let id = |value: &[u8]| String::from_utf8_lossy(value).into_owned();
        let open = |(id, stored)| (id, LoadedTask::new(&store.config, stored));
        let holders = find(client, found.iter().flatten().map(|value| id(value)))?;
        let holders: HashMap<_, _> = holders.into_iter().map(open).collect();
        let claimed = holders.values().filter(|task| task.stored.state == State::Claimed);
        let originals =
            find(client, claimed.filter_map(|task| Some(task.header.duplicate_of.clone()?.id)))?;

        let holder = |id: String| {
            let Some(task) = holders.get(&id) else { return Holder::Finished(id) };
            let if_unstarted = match (task.stored.state, &task.header.duplicate_of) {
                _ if task.header.has_history() => None,
                // A duplicate that is claimed only to be parked again cannot start while its
                // original is still stored.
                (State::Claimed, Some(original)) => originals
                    .get(&original.id)
                    .map(|stored| Txn::new().if_token(&original.id, stored.token)),
                (State::Claimed, None) => None,
                _ => Some(Txn::new()),
            };
            Holder::Stored { task: task.clone().into(), if_unstarted, sooner: None }
        };
        let merge = |found: Option<Vec<u8>>| Self {
            store,
            holder: found.as_deref().map_or(Holder::None, |value| holder(id(value))),
            found,
            has_waiters: false,
            take: Txn::new(),
            txn: Txn::new(),
        };
        Ok(found.into_iter().map(merge).collect())
    }

    /// The id of the task that holds the key, or held it last.
    pub fn holder(&self) -> Option<&str> {
        match &self.holder {
            Holder::None => None,
            Holder::Finished(id) => Some(id),
            Holder::Stored { task, .. } => Some(&task.stored.task.id),
            Holder::Pushed { message, .. } => Some(&message.task.id),
        }
    }

    /// The options of the holder, unless it has finished.
    pub fn holder_options(&self) -> Option<&Options> {
        match &self.holder {
            Holder::None | Holder::Finished(_) => None,
            Holder::Stored { task, .. } => Some(&task.options),
            Holder::Pushed { options, .. } => Some(options),
        }
    }

    /// Treats the key as free.
    pub fn forget_holder(&mut self) {
        self.holder = Holder::None;
    }

    /// Adds a call. If the call is a duplicate, returns the id of the task that it was merged into.
    pub fn add(&mut self, mut call: Message, key: &UniqueKey, options: &Options) -> Option<String> {
        let debounces = options.debounce == Some(true);
        let now = self.store.client.now();
        match &mut self.holder {
            // The holder has finished, but its `unique_for` window is still open.
            Holder::Finished(_) if key.is_window && !debounces => {}
            // The holder is not stored yet, so it can be changed in memory.
            Holder::Pushed { message, options: holder_options } => {
                if message.absorb(call, options, now) {
                    **holder_options = options.clone();
                }
            }
            // A plain duplicate is dropped, but may make the holder due sooner.
            Holder::Stored { task, sooner, .. } if !debounces => {
                let due = sooner.as_ref().map_or(task.stored.due, |place| due_time(place, now));
                let is_scheduled = task.stored.state == State::Scheduled;
                if is_scheduled
                    && !task.header.has_history()
                    && pulls_before(&call, options, due, now)
                {
                    *sooner = Some(call.place);
                }
            }
            // A debounced call is dropped if the holder already has the arguments of a later call.
            Holder::Stored { task, if_unstarted: Some(_), .. } if call.predates(&task.header) => {}
            // Any other debounced call replaces a holder that has not started.
            Holder::Stored { task, if_unstarted: Some(guard), .. } => {
                let LoadedTask { stored, header, .. } = &**task;
                let removal = Txn::new().remove(&stored.task.id, stored.token).and(guard.clone());
                let removal = removal.and(task.turn().map(Sequence::unblock).unwrap_or_default());
                call.replace(&stored.task.id, Header::clone(header));
                self.holder =
                    Holder::Pushed { message: call.into(), options: options.clone().into() };
                self.has_waiters = true;
                self.extend(removal);
            }
            // The key is free, or the holder is running or has finished. The call takes the key,
            // and waits for the holder if that is still running.
            holder => {
                let is_running = matches!(holder, Holder::Stored { .. });
                let running = self.holder().filter(|_| is_running);
                call.header.duplicate_of =
                    running.map(|id| DuplicateOf { id: id.into(), takes_outcome: false });
                self.give_key(call, key, options);
                return None;
            }
        }
        self.holder().map(Into::into)
    }

    /// Adds a call that must run although it is a duplicate. The call runs after the holder and
    /// takes over the key, so that the next such call has to wait only for this call.
    pub fn add_after_holder(&mut self, mut call: Message, key: &UniqueKey, options: &Options) {
        call.header.duplicate_of =
            self.holder().map(|id| DuplicateOf { id: id.into(), takes_outcome: false });
        call.place = self.place_behind_holder();
        self.give_key(call, key, options);
    }

    /// The line on which a task waits until the holder has finished.
    pub fn place_behind_holder(&mut self) -> Place {
        self.has_waiters = true;
        self.holder().map_or(Place::Now, |id| Place::Line(waiters_line(id), Capacity::Gate))
    }

    /// Adds changes that must be committed together with the rest.
    pub fn extend(&mut self, more: Txn) {
        self.txn = std::mem::take(&mut self.txn).and(more);
    }

    /// Returns the transaction, which is empty if nothing changes.
    pub fn finish(mut self) -> Txn {
        self.store_holder();
        self.take.and(self.txn)
    }

    /// Makes `call` the new holder.
    fn give_key(&mut self, mut call: Message, key: &UniqueKey, options: &Options) {
        self.store_holder();
        call.header.unique = Some(key.clone());
        call.header.arriving = None;
        self.take = key.take(&call.task.id, options, self.found.clone());
        self.holder = Holder::Pushed { message: call.into(), options: options.clone().into() };
    }

    /// Adds the changes to the current holder to the transaction.
    fn store_holder(&mut self) {
        // Moving a task releases its permits. The permit on the waiters' line is taken again, so
        // that the waiters stay parked.
        let keep_waiters = |txn: Txn, id: &str| txn.take(waiters_line(id), id, None);
        let has_waiters = std::mem::take(&mut self.has_waiters);
        let txn = match std::mem::replace(&mut self.holder, Holder::None) {
            Holder::Stored { task, sooner: Some(place), .. } => {
                let stored @ Stored { task, strikes, .. } = &task.stored;
                keep_waiters(message::requeue(stored, &task.queue, place, *strikes), &task.id)
            }
            Holder::Stored { task, .. } if has_waiters => {
                let Stored { task, token, .. } = task.stored;
                keep_waiters(Txn::new().if_token(&task.id, token), &task.id)
            }
            Holder::Pushed { message, .. } if has_waiters => {
                keep_waiters(message.push(&self.store.config.sealer), &message.task.id)
            }
            Holder::Pushed { message, .. } => message.push(&self.store.config.sealer),
            Holder::None | Holder::Finished(_) | Holder::Stored { .. } => Txn::new(),
        };
        self.extend(txn);
    }
}

impl Message {
    /// Applies a later duplicate to this call, which is not stored yet. Returns whether the
    /// duplicate replaced this call.
    pub(crate) fn absorb(&mut self, mut later: Self, options: &Options, now: Time) -> bool {
        let replaces = options.debounce == Some(true) && !later.predates(&self.header);
        if replaces {
            later.replace(&self.task.id, std::mem::take(&mut self.header));
            *self = later;
        } else if pulls_before(&later, options, due_time(&self.place, now), now) {
            self.place = later.place;
        }
        replaces
    }

    /// Makes this call the new version of task `id`, which has the header `old`.
    fn replace(&mut self, id: &str, mut old: Header) {
        let Header { created, revised, options, headers, expires_at, unique, tags, .. } =
            std::mem::take(&mut self.header);
        // The old tags are in the index, so they stay.
        let new_tags = Vec::from_iter(
            tags.difference(&old.tags).take(MAX_TAGS.saturating_sub(old.tags.len())).cloned(),
        );
        old.tags.extend(new_tags);
        let revised = revised.or(Some(created));
        self.header = Header {
            options,
            headers,
            expires_at,
            retried: 0,
            revised,
            unique,
            sequence: None,
            ..old
        };
        self.task = Task { id: id.into(), ..std::mem::take(&mut self.task) };
    }

    /// Whether this call was made before the call whose arguments the holder has. Two consumers may
    /// claim the calls from one transaction in either order, so the calls' times decide which wins.
    fn predates(&self, holder: &Header) -> bool {
        let last_call = |header: &Header| header.revised.unwrap_or(header.created);
        self.header.arriving.is_some() && last_call(&self.header) < last_call(holder)
    }
}

/// Whether `call` has `pull_forward` and is due before `due`.
fn pulls_before(call: &Message, options: &Options, due: Time, now: Time) -> bool {
    options.pull_forward == Some(true) && due_time(&call.place, now) < due
}

fn due_time(place: &Place, now: Time) -> Time {
    match place {
        Place::At(time) => *time,
        Place::After(delay) => now + *delay,
        Place::Now | Place::Line(..) => Time::ZERO,
    }
}

/// Reads the unfinished tasks with these ids. Ids that are invalid or unknown are skipped.
fn find(client: &Client, ids: impl Iterator<Item = String>) -> Result<HashMap<String, Stored>> {
    let mut ids: Vec<_> = ids.filter(|id| TaskId::from(&**id).is_valid()).collect();
    ids.sort_unstable();
    ids.dedup();
    let found = client.find_all(&ids.iter().map(String::as_str).collect::<Vec<_>>())?;
    Ok(found.into_iter().flatten().map(|stored| (stored.task.id.clone(), stored)).collect())
}
