//! Starting tasks that have outlived two consumers, so that a further death can be pinned on one.

use std::sync::atomic::Ordering::SeqCst;

use huey::internal::Job;
use huey::storage::Verdict;

use crate::shared::Shared;

/// A round in which a few suspects, or one, have the consumer to themselves.
#[derive(Default)]
pub(super) enum Quarantine {
    #[default]
    None,
    /// They wait for every other task to end, and for its ending to be committed.
    Waiting(Vec<Job>),
    Running,
}

impl Quarantine {
    /// Takes a claim's jobs, and returns those that can go to the workers now.
    pub fn screen(&mut self, shared: &Shared, idle: usize, jobs: Vec<Job>) -> Vec<Job> {
        let slots = shared.settings.workers;
        let (mut cleared, mut round) = (Vec::new(), Vec::new());
        for job in jobs {
            let (strikes, company) = (job.strikes(), job.strikes().company(slots));
            let fits = |first: &Job| first.strikes().company(slots) == company;
            match (strikes.is_suspect(), company < slots || company == 1) {
                (false, _) => cleared.push(job),
                // A mark must mean that it started, so it needs a worker that is free now.
                (true, false) if cleared.len() < idle => cleared.push(job),
                (true, true) if round.len() < company && round.first().is_none_or(fits) => {
                    round.push(job);
                }
                _ => shared.hand_back(&job),
            }
        }
        if !round.is_empty() {
            *self = Self::Waiting(round);
        }
        mark(shared, cleared, false)
    }

    /// Moves a round on, and returns its jobs once they can start.
    pub fn advance(&mut self, shared: &Shared) -> Vec<Job> {
        let held = shared.load.held.load(SeqCst).saturating_sub(shared.load.overrun.load(SeqCst));
        match self {
            Self::Waiting(round) if held <= round.len() && shared.load.slots.load(SeqCst) > 0 => {
                let round = std::mem::take(round);
                *self = Self::Running;
                let alone = round.len() == 1;
                return mark(shared, round, alone);
            }
            Self::Running if held == 0 => *self = Self::None,
            _ => {}
        }
        Vec::new()
    }

    pub fn is_on(&self) -> bool {
        !matches!(self, Self::None)
    }

    pub fn call_off(&mut self, shared: &Shared) {
        if let Self::Waiting(round) = std::mem::take(self) {
            round.iter().for_each(|job| shared.hand_back(job));
        }
    }
}

/// Commits the start marks of the suspects among `jobs`, and returns the jobs that may start.
fn mark(shared: &Shared, mut jobs: Vec<Job>, alone: bool) -> Vec<Job> {
    let suspects = jobs.iter().filter(|job| job.strikes().is_suspect());
    let marks: Vec<_> = suspects.map(|job| job.start_mark(alone)).collect();
    let verdicts = shared.huey.link().commit_all(&marks);
    let verdicts = verdicts.inspect_err(|error| tracing::warn!(%error, "cannot mark suspects"));
    let mut verdicts = verdicts.unwrap_or_default().into_iter();
    jobs.retain(|job| {
        let may_start = !job.strikes().is_suspect() || verdicts.next() == Some(Verdict::Applied);
        if !may_start {
            shared.hand_back(job);
        }
        may_start
    });
    jobs
}
