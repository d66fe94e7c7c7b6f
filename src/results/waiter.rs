//! Decides when a caller that waits for tasks reads the storage again.
//!
//! The storage wakes a waiter when a record may have been written. A wake-up can be lost, so the
//! waiter also polls. All the waiters of a process poll at the same instants, and so share a read.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use event_listener::{Event, EventListener};
use huey_storage::{ErrorKind, Topic, Watch};

use crate::format::keys;
use crate::results::status::{Depth, ResultReader, Status};
use crate::types::error::{Error, Result};
use crate::types::id::TaskId;
use crate::util::backoff::Backoff;

/// The time between polls starts at `MIN_POLL`, and doubles up to `MAX_POLL`.
const MIN_POLL: Duration = Duration::from_micros(62_500);
const MAX_POLL: Duration = Duration::from_secs(1);
/// A large commit wakes every waiter. After a wake-up that found no result, a waiter ignores
/// further wake-ups for this many times as long as its read took. Reads are slow only when many
/// callers are waiting, so a single waiter is hardly delayed.
const COOLDOWN_FACTOR: u32 = 3;

/// The state of one wait: its subscriptions to wake-ups, its next poll and its timeout.
pub(super) struct Waiter {
    wake_up: Arc<WakeUp>,
    _watches: Vec<Watch>,
    started: Instant,
    timeout: Duration,
    next_poll: Instant,
    interval: Backoff,
    /// When the current read began, if a wake-up caused it.
    woken_at: Option<Instant>,
    /// The tasks that were set aside at the last thorough read.
    set_aside: HashSet<TaskId>,
}

struct WakeUp(Event);

impl Wake for WakeUp {
    fn wake(self: Arc<Self>) {
        self.0.notify(usize::MAX);
    }
}

/// The delay between two reads.
pub(super) struct Pause {
    /// The waiter first sleeps for this long, ignoring wake-ups.
    cooldown: Duration,
    /// The waiter then waits up to this long for a wake-up.
    max_wait: Duration,
}

impl Waiter {
    pub fn new<'a>(
        reader: &ResultReader,
        ids: impl Iterator<Item = &'a TaskId>,
        timeout: Duration,
    ) -> Self {
        let wake_up = Arc::new(WakeUp(Event::new()));
        let started = Instant::now();
        let client = &reader.store.client;
        reader.awaited.renew(client);
        let storage = client.storage();
        let watch = |key: String| storage.watch(Topic::Key(&key), Waker::from(wake_up.clone()));
        let _watches = ids.flat_map(|id| keys::records(id.as_str())).map(watch).collect();
        Self {
            wake_up,
            _watches,
            started,
            timeout,
            next_poll: started,
            interval: Backoff::new(2.0, MAX_POLL),
            woken_at: None,
            set_aside: HashSet::new(),
        }
    }

    /// Call this before each read, so that a wake-up during the read is not missed. Returns the
    /// listener to wait on afterwards, and the depth of the read. A poll is thorough. A read after
    /// a wake-up is quick, because a wake-up only means that a record may have been written.
    pub fn begin_read(&mut self) -> (EventListener, Depth) {
        let now = Instant::now();
        let is_poll = self.next_poll <= now;
        if is_poll {
            self.set_aside.clear();
            self.next_poll = next_multiple(now, self.interval.grow(MIN_POLL));
        }
        self.woken_at = (!is_poll).then_some(now);
        (self.wake_up.0.listen(), if is_poll { Depth::Thorough } else { Depth::Quick })
    }

    /// The outcome of task `id`, if the read found it finished. A storage outage is returned as an
    /// error only once the timeout has passed.
    pub fn outcome<T>(&mut self, id: &TaskId, status: Result<Status<T>>) -> Result<Option<T>> {
        if let Ok(Status::SetAside) = status {
            self.set_aside.insert(id.clone());
        }
        match status.and_then(Status::finished) {
            Err(Error::Storage(error))
                if error.kind() == ErrorKind::Unavailable
                    && self.started.elapsed() < self.timeout =>
            {
                Ok(None)
            }
            status => status,
        }
    }

    /// The delay after a read that found no outcome, or the timeout error for task `id`.
    pub fn pause(&self, id: &TaskId) -> Result<Pause> {
        let left = self.timeout.checked_sub(self.started.elapsed());
        let left = left.ok_or_else(|| Error::Timeout {
            id: id.clone(),
            waited: self.timeout,
            is_set_aside: self.set_aside.contains(id),
        })?;
        let total = left.min(self.next_poll.saturating_duration_since(Instant::now()));
        let cooldown =
            self.woken_at.map_or(Duration::ZERO, |at| at.elapsed() * COOLDOWN_FACTOR).min(total);
        Ok(Pause { cooldown, max_wait: total - cooldown })
    }
}

/// The next instant at which a whole number of intervals has passed on this process's clock.
fn next_multiple(now: Instant, interval: Duration) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    let past = now.saturating_duration_since(*ORIGIN).as_nanos() % interval.as_nanos();
    now + interval - Duration::from_nanos(past as u64)
}

impl Pause {
    pub fn wait(self, woken: EventListener) {
        std::thread::sleep(self.cooldown);
        event_listener::Listener::wait_timeout(woken, self.max_wait);
    }

    pub async fn wait_async(self, woken: EventListener) {
        if !self.cooldown.is_zero() {
            futures_timer::Delay::new(self.cooldown).await;
        }
        futures_lite::future::or(woken, futures_timer::Delay::new(self.max_wait)).await;
    }
}
