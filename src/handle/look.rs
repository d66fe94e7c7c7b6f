//! Learning whether tasks have ended, and waiting between looks.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use event_listener::{Event, EventListener};
use huey_storage::{ErrorKind, State, Stored, Topic, Watch};

use crate::life::Opened;
use crate::notices::{Notice, Subject};
use crate::record::Kept;
use crate::{Error, Failure, Huey, Result, TaskId, keys};

/// A waiter that is not woken looks again after this long, and then twice as long up to a second.
const FIRST_POLL: Duration = Duration::from_millis(50);
const LONGEST_POLL: Duration = Duration::from_secs(1);

/// A task's record, or why it will have no result; `None` while it may yet have one.
pub(super) type Seen = Option<Result<Kept>>;

/// A thorough look also asks whether each task is still stored, and still has a chance to run.
pub(super) fn look(huey: &Huey, ids: &[&TaskId], is_thorough: bool) -> Result<Vec<Seen>> {
    if let Some(id) = ids.iter().find(|id| !id.is_possible()) {
        return Err(Error::NotFound((*id).clone()));
    }
    let ids: Vec<_> = ids.iter().map(|id| id.as_str()).collect();
    let mut seen = Kept::read(huey, &ids)?;
    let open: Vec<_> = (0..ids.len()).filter(|&at| is_thorough && seen[at].is_none()).collect();
    if open.is_empty() {
        return Ok(seen);
    }
    // The time first: a task that was unclaimed after it cannot have been claimed before it.
    let (now, wanted): (_, Vec<_>) =
        (huey.link().time()?, open.iter().map(|&at| ids[at]).collect());
    let mut revoked = std::collections::HashMap::new();
    let mut gone = Vec::new();
    for (at, found) in open.into_iter().zip(huey.link().read(|storage| storage.find(&wanted))?) {
        match found {
            None => gone.push(at),
            Some(Stored { state: State::Claimed, .. }) => {}
            Some(stored) => {
                let name = huey.canonical(&stored.task.name).to_owned();
                if !revoked.contains_key(&name) {
                    let notice = Subject::Task.read(huey.link(), &name)?;
                    revoked.insert(name.clone(), notice == Some(Notice::lasting(0)));
                }
                let is_expired = Opened::new(huey, stored).0.has_expired(now);
                let failure =
                    revoked[&name].then(Failure::revoked).or(is_expired.then(Failure::expired));
                seen[at] = failure.map(|failure| Err(failure.into()));
            }
        }
    }
    // Those may have ended between the two reads.
    let again = Kept::read(huey, &gone.iter().map(|&at| ids[at]).collect::<Vec<_>>())?;
    for (at, kept) in gone.into_iter().zip(again) {
        seen[at] = kept.or_else(|| Some(Err(Error::NotFound(ids[at].into()))));
    }
    Ok(seen)
}

/// One wait: its wake-ups, its polls and its deadline.
pub(super) struct Vigil {
    bell: Arc<Bell>,
    _watches: Vec<Watch>,
    started: Instant,
    timeout: Duration,
    /// When the next thorough look is due, and the pause after that one.
    poll: (Instant, Duration),
}

struct Bell(Event);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.0.notify(usize::MAX);
    }
}

impl Vigil {
    pub fn new<'a>(huey: &Huey, ids: impl Iterator<Item = &'a TaskId>, timeout: Duration) -> Self {
        let bell = Arc::new(Bell(Event::new()));
        let watch =
            |key: String| huey.link().storage().watch(Topic::Key(&key), Waker::from(bell.clone()));
        let _watches = ids.flat_map(|id| keys::records(id.as_str())).map(watch).collect();
        Self {
            bell,
            _watches,
            started: Instant::now(),
            timeout,
            poll: (Instant::now(), FIRST_POLL),
        }
    }

    /// Call this before a look. It gives what to wait on afterwards, and whether to be thorough:
    /// a wake-up is only about the record.
    pub fn round(&mut self) -> (EventListener, bool) {
        let (due, pause) = self.poll;
        let is_poll = due <= Instant::now();
        if is_poll {
            self.poll = (Instant::now() + pause, LONGEST_POLL.min(pause * 2));
        }
        (self.bell.0.listen(), is_poll)
    }

    /// An outage ends a wait only once its time is up.
    pub fn endure<T>(&self, looked: Result<Option<T>>) -> Result<Option<T>> {
        match looked {
            Err(Error::Storage(error))
                if error.kind() == ErrorKind::Unavailable
                    && self.started.elapsed() < self.timeout =>
            {
                Ok(None)
            }
            looked => looked,
        }
    }

    /// How long to wait for a wake-up, unless the time is up for `id`.
    pub fn pause(&self, id: &TaskId) -> Result<Duration> {
        let left = self.timeout.checked_sub(self.started.elapsed());
        let left = left.ok_or_else(|| Error::Timeout { id: id.clone(), waited: self.timeout })?;
        Ok(left.min(self.poll.0.saturating_duration_since(Instant::now())))
    }
}
