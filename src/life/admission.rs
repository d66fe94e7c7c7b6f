//! What stands between a claim and a start. Each claimed task leaves here as a job that may start
//! or as an ending. One that cannot be decided, because the storage is away, is handed back.

use huey_storage::{Claimed, Time, Verdict};

use super::inputs::Reader;
use super::recovery::MOST_CRASHES;
use super::{Ending, Job, Report, Stop, hand_back};
use crate::message::Header;
use crate::notices::{Board, Notices, Subject};
use crate::{Failure, Huey};

/// Once the inputs read for one claim amount to this, its further steps are handed back.
const MOST_INPUT_BYTES: usize = 16 << 20;

/// What has become of a claim's tasks.
#[derive(Default)]
pub struct Admitted {
    pub jobs: Vec<Job>,
    pub endings: Vec<Ending>,
}

struct Admission<'a> {
    huey: &'a Huey,
    notices: &'a Notices,
    report: Report<'a>,
    /// The storage's time at the claim.
    now: Time,
    endings: Vec<Ending>,
}

/// The notices are read after the claim, so one that was posted before it is always seen.
pub fn admit(huey: &Huey, board: &Board, claimed: Claimed, report: Report<'_>) -> Admitted {
    if claimed.tasks.is_empty() {
        return Admitted::default();
    }
    let Ok(notices) = board.refresh(huey.link()) else {
        return Admitted {
            jobs: Vec::new(),
            endings: claimed.tasks.iter().map(hand_back).collect(),
        };
    };
    let mut admission =
        Admission { huey, notices: &notices, report, now: claimed.now, endings: Vec::new() };
    let open = |stored| admission.keep(Job::open(huey, stored, report));
    let jobs: Vec<_> = claimed.tasks.into_iter().filter_map(open).collect();
    let jobs = admission.sift(jobs, Admission::unstage);
    let jobs = admission.fill(jobs);
    let jobs = admission.sift(jobs, Admission::turn_away);
    Admitted { jobs, endings: admission.endings }
}

impl Admission<'_> {
    fn keep(&mut self, decided: Result<Job, Box<Ending>>) -> Option<Job> {
        decided.map_err(|ending| self.endings.push(*ending)).ok()
    }

    /// Keeps the jobs for which `judge` has no ending.
    fn sift(
        &mut self,
        mut jobs: Vec<Job>,
        judge: impl Fn(&Self, &Job) -> Option<Ending>,
    ) -> Vec<Job> {
        jobs.retain(|job| judge(self, job).map(|ending| self.endings.push(ending)).is_none());
        jobs
    }

    fn unstage(&self, job: &Job) -> Option<Ending> {
        job.header.staged.then(|| {
            let gate = job.header.gate(&job.stored.task.id).place();
            job.replace(self.huey, Header { staged: false, ..job.header.clone() }, gate)
        })
    }

    fn fill(&mut self, jobs: Vec<Job>) -> Vec<Job> {
        if jobs.iter().all(|job| job.header.waits.is_none()) {
            return jobs;
        }
        let (huey, report) = (self.huey, self.report);
        let mut reader = Some(Reader::new(huey.link(), &jobs));
        let fill = |job: Job| {
            if job.header.waits.is_none() {
                return Some(job);
            }
            let gathered = reader.as_mut().and_then(|reader| job.gather(huey, reader).ok());
            reader.take_if(|reader| gathered.is_none() || reader.bytes > MOST_INPUT_BYTES);
            self.keep(match gathered {
                Some(gathered) => job.fill(huey, gathered, report),
                None => Err(hand_back(&job.stored).into()),
            })
        };
        jobs.into_iter().filter_map(fill).collect()
    }

    /// The reasons for which a task does not start, or not yet.
    fn turn_away(&self, job: &Job) -> Option<Ending> {
        let Self { huey, report, .. } = *self;
        if job.strikes().crashes >= MOST_CRASHES {
            let how = "its consumer died while running nothing else".into();
            return Some(job.end(huey, Err(Stop::Crashed(how)), report));
        }
        if job.is_revoked(self.notices) {
            return Some(job.close(huey, report, Err(Failure::revoked())));
        }
        if job.has_expired(self.now) {
            return Some(job.close(huey, report, Err(Failure::expired())));
        }
        if let Some(start) = job.header.start {
            return Some(job.replace(
                huey,
                Header { start: None, ..job.header.clone() },
                start.into(),
            ));
        }
        self.revoke_once(job)
    }

    /// Of the tasks that meet such a notice, the first uses it up.
    fn revoke_once(&self, job: &Job) -> Option<Ending> {
        let name = job.definition.name;
        let notice = self.notices.get(Subject::Task, name)?;
        let use_up = Subject::Task.if_still(name, Some(notice)).and(Subject::Task.withdraw(name));
        let held = huey_storage::Txn::new().if_token(&job.stored.task.id, job.stored.token);
        // The revocation moves onto this task, so that a crash just now cannot lose it.
        let own = crate::notices::Notice::lasting(job.header.created.micros());
        let txn = held.and(use_up).and(Subject::Claim.post(&job.stored.task.id, own, self.now));
        match self.huey.link().commit(&[txn]).as_deref() {
            Ok([Verdict::Applied]) => {
                Some(job.close(self.huey, self.report, Err(Failure::revoked())))
            }
            Ok([Verdict::Refused { guard: 1, found: None }]) => None,
            _ => Some(hand_back(&job.stored)),
        }
    }
}
