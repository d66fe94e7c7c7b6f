//! Finds out whether the storage accepts writes.
//!
//! A storage can answer reads while another program holds its write lock. The consumers then lose
//! their leases, and every check that only reads would blame them.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use huey::Huey;
use huey::internal::Core;
use huey::internal::util::locked;
use huey::storage::{CommitId, ErrorKind};

use crate::human::span;

/// A write that has taken this long counts as blocked.
const MAX_WRITE_TIME: Duration = Duration::from_secs(3);

/// Clones share one probe, so however many pages ask, only one write is waiting at a time.
#[derive(Clone, Default)]
pub(crate) struct WriteProbe(Arc<(Mutex<State>, Condvar)>);

#[derive(Default)]
struct State {
    /// When the write that has not been answered yet was sent.
    sent_at: Option<Instant>,
    /// The id for the next write. Reusing its sender keeps the storage from remembering many.
    next_id: Option<CommitId>,
    last_error: Option<String>,
}

impl WriteProbe {
    /// Returns why the storage takes no writes, or `None` if it does. This waits for three seconds
    /// at most.
    pub fn problem(&self, huey: &Huey) -> Option<String> {
        let (state, answered) = &*self.0;
        let mut state = locked(state);
        let sent_at = *state.sent_at.get_or_insert_with(|| {
            let (probe, huey) = (self.clone(), huey.clone());
            blocking::unblock(move || probe.write(&huey)).detach();
            Instant::now()
        });
        let time_left = MAX_WRITE_TIME.saturating_sub(sent_at.elapsed());
        let is_waiting = |state: &mut State| state.sent_at == Some(sent_at);
        let (mut state, _) = answered
            .wait_timeout_while(state, time_left, is_waiting)
            .unwrap_or_else(PoisonError::into_inner);
        let has_timed_out = is_waiting(&mut state);
        let waited = || format!("a write has waited for {}", span(sent_at.elapsed().as_secs_f64()));
        state.last_error.clone().or_else(|| has_timed_out.then(waited))
    }

    /// Sends a commit that changes nothing.
    fn write(&self, huey: &Huey) {
        let (state, answered) = &*self.0;
        let id = locked(state).next_id.unwrap_or_else(CommitId::fresh);
        let written = huey.client().storage().commit(id, &[]);
        // Any other error may only mean that this program has a role which cannot write.
        let error = written.err().filter(|error| error.kind() == ErrorKind::Unavailable);
        *locked(state) = State {
            sent_at: None,
            next_id: Some(id.next()),
            last_error: error.map(|error| error.to_string()),
        };
        answered.notify_all();
    }
}
