//! Decides when a caller that waits for tasks looks at the storage again.
//!
//! The storage wakes a waiter when a record may have been written. A wake-up can be lost, so the
//! waiter also polls. All the waiters of a process poll at the same instants, and so share a read.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use event_listener::{Event, EventListener};
use huey_storage::{ErrorKind, Topic, Watch};

use crate::client::Client;
use crate::format::keys;
use crate::results::status::{Depth, Status};
use crate::types::error::{Error, Result};
use crate::types::id::TaskId;
use crate::util::backoff::Backoff;

/// The time between polls starts at the first of these, and doubles up to the second.
const FIRST_POLL: Duration = Duration::from_micros(62_500);
const MAX_POLL: Duration = Duration::from_secs(1);
/// A large commit wakes every waiter. After a wake-up that brought nothing, a waiter ignores
/// further ones for this many times the length of its look, which is long only in a crowd.
const REST_FACTOR: u32 = 3;

/// One wait: its wake-ups, its polls and its deadline.
pub(super) struct Waiter {
    wake_up: Arc<WakeUp>,
    _watches: Vec<Watch>,
    started: Instant,
    timeout: Duration,
    next_poll: Instant,
    interval: Backoff,
    /// When the present look began, if a wake-up caused it.
    woken_at: Option<Instant>,
    /// The tasks that were set aside at the last thorough look.
    set_aside: HashSet<TaskId>,
}

struct WakeUp(Event);

impl Wake for WakeUp {
    fn wake(self: Arc<Self>) {
        self.0.notify(usize::MAX);
    }
}

/// What a waiter does between two looks.
pub(super) struct Pause {
    /// First it sleeps for this long.
    rest: Duration,
    /// Then it waits this long for a wake-up.
    longest: Duration,
}

impl Waiter {
    pub fn new<'a>(
        client: &Client,
        ids: impl Iterator<Item = &'a TaskId>,
        timeout: Duration,
    ) -> Self {
        let (wake_up, started) = (Arc::new(WakeUp(Event::new())), Instant::now());
        let storage = client.storage();
        let watch = |key: String| storage.watch(Topic::Key(&key), Waker::from(wake_up.clone()));
        let _watches = ids.flat_map(|id| keys::records(id.as_str())).map(watch).collect();
        let (next_poll, interval) = (started, Backoff::new(2.0, MAX_POLL));
        let (woken_at, set_aside) = (None, HashSet::new());
        Self { wake_up, _watches, started, timeout, next_poll, interval, woken_at, set_aside }
    }

    /// Call this before a look. It gives what to wait on afterwards, and whether to be thorough:
    /// a wake-up is only about the record.
    pub fn begin_read(&mut self) -> (EventListener, Depth) {
        let now = Instant::now();
        let is_poll = self.next_poll <= now;
        if is_poll {
            self.set_aside.clear();
            self.next_poll = next_multiple(now, self.interval.grow(FIRST_POLL));
        }
        self.woken_at = (!is_poll).then_some(now);
        (self.wake_up.0.listen(), if is_poll { Depth::Thorough } else { Depth::Quick })
    }

    /// The outcome of `id`, if a look found one. An outage ends a wait only once its time is up.
    pub fn outcome<T>(&mut self, id: &TaskId, looked: Result<Status<T>>) -> Result<Option<T>> {
        if let Ok(Status::SetAside) = looked {
            self.set_aside.insert(id.clone());
        }
        match looked.and_then(Status::finished) {
            Err(Error::Storage(error))
                if error.kind() == ErrorKind::Unavailable
                    && self.started.elapsed() < self.timeout =>
            {
                Ok(None)
            }
            looked => looked,
        }
    }

    /// The pause after a look that found nothing, unless the time is up for `id`.
    pub fn pause(&self, id: &TaskId) -> Result<Pause> {
        let left = self.timeout.checked_sub(self.started.elapsed());
        let left = left.ok_or_else(|| Error::Timeout {
            id: id.clone(),
            waited: self.timeout,
            is_set_aside: self.set_aside.contains(id),
        })?;
        let whole = left.min(self.next_poll.saturating_duration_since(Instant::now()));
        let rest = self.woken_at.map_or(Duration::ZERO, |at| at.elapsed() * REST_FACTOR).min(whole);
        Ok(Pause { rest, longest: whole - rest })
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
        std::thread::sleep(self.rest);
        event_listener::Listener::wait_timeout(woken, self.longest);
    }

    pub async fn wait_async(self, woken: EventListener) {
        if !self.rest.is_zero() {
            futures_timer::Delay::new(self.rest).await;
        }
        futures_lite::future::or(woken, futures_timer::Delay::new(self.longest)).await;
    }
}
