//! Tells running tasks that they should stop: because they have been revoked, or because their claim
//! is lost. This polls, since a wake-up can be lost and would have every commit announce its keys.

use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use huey::storage::{Claim, Time, Txn, Verdict};

use crate::Result;
use crate::running::Run;
use crate::shared::{Outage, Shared};

const NOTICE_POLL: Duration = Duration::from_millis(100);

pub(crate) fn watch(shared: &Shared) {
    let (mut outage, mut claims) = (Outage::of("look for cancelled tasks"), LostClaims::default());
    let mut last_check = Instant::now();
    while shared.halting.sleep(NOTICE_POLL) {
        if shared.load.held.load(SeqCst) == 0 {
            continue;
        }
        let mut look = || {
            shared.bench.board.refresh(shared.huey.link())?;
            shared.nudge();
            if last_check.elapsed() >= shared.settings.heartbeat() {
                last_check = Instant::now();
                claims.check(shared)?;
            }
            Ok::<_, crate::Error>(())
        };
        outage.note(look());
    }
}

#[derive(Default)]
struct LostClaims {
    lost: HashSet<Run>,
    /// How many tasks earlier checks have covered, if there are more than one check takes.
    covered: usize,
}

impl LostClaims {
    /// Checks the claims of the tasks that have run for a heartbeat, so short tasks cost nothing.
    fn check(&mut self, shared: &Shared) -> Result<()> {
        let is_long = |started| Time::now().since(started) >= shared.settings.heartbeat();
        let runs = shared.running.longest_first().into_iter();
        let runs: Vec<_> = runs.filter(|(_, started)| is_long(*started)).map(|it| it.0).collect();
        let first = if self.covered < runs.len() { self.covered } else { 0 };
        self.covered = runs.len().min(first + Claim::MAX);
        let runs = &runs[first..self.covered];

        // A guard compares the token without reading the task's body.
        let guards: Vec<_> =
            runs.iter().map(|(id, token)| Txn::new().if_token(id, *token)).collect();
        let verdicts = shared.huey.link().commit_all(&guards)?;
        self.lost.retain(|(id, token)| shared.running.contains(id, *token));
        for (run @ (id, token), verdict) in runs.iter().zip(verdicts) {
            // A task that has ended since the list was made has another token too.
            let is_lost = verdict != Verdict::Applied && shared.running.contains(id, *token);
            if is_lost && self.lost.insert(run.clone()) {
                tracing::warn!(id, "a running task has been taken from this consumer");
            }
        }
        shared.bench.board.set_lost(self.lost.clone());
        Ok(())
    }
}
