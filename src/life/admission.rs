//! What stands between a claim and a start. Each claimed task leaves here as a job that may start
//! or as an ending. One that cannot be decided, because the storage is away, is handed back.

use std::collections::HashMap;

use huey_storage::{Capacity, Claimed, Error, ErrorKind, Stored, Time, Txn, Verdict};

use super::inputs::Reader;
use super::recovery::MOST_CRASHES;
use super::twins::Twins;
use super::{Ending, Job, Lane, Report, Stop, hand_back};
use crate::flow::group_line;
use crate::link::Uncommitted;
use crate::message::Header;
use crate::notices::{Board, Notice, Notices, Subject};
use crate::{Delivery, Failure, Huey, Result};

/// Once the inputs read for one claim amount to this, its further steps are handed back. So are its
/// further tasks once their arguments do, which only compressed ones can.
const MOST_INPUT_BYTES: usize = 16 << 20;

/// The consumer that has claimed.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub board: &'a Board,
    pub lease: &'a str,
    /// Whether this task of its own is running, with a worker free to start another beside it.
    pub would_overlap: &'a dyn Fn(&Stored) -> bool,
    /// Whether it has given up waiting for the storage.
    pub is_halting: &'a dyn Fn() -> bool,
}

/// What has become of a claim's tasks.
#[derive(Default)]
pub struct Admitted {
    pub jobs: Vec<Job>,
    pub endings: Vec<Ending>,
    /// Some of the endings only hand a task back, so claiming more at once would not help.
    pub has_handed_back: bool,
    /// Why some tasks were handed back, if a call to the storage failed.
    pub error: Option<crate::Error>,
}

pub(super) struct Admission<'a> {
    pub huey: &'a Huey,
    pub site: Site<'a>,
    pub notices: &'a Notices,
    pub report: Report<'a>,
    /// The storage's time at the claim.
    now: Time,
    /// Whether each group that has been asked about is held.
    holds: HashMap<String, bool>,
    pub admitted: Admitted,
}

/// The notices are read after the claim, so one that was posted before it is always seen.
pub fn admit(huey: &Huey, site: Site<'_>, claimed: Claimed, report: Report<'_>) -> Admitted {
    if claimed.tasks.is_empty() {
        return Admitted::default();
    }
    let notices = match site.board.refresh(huey.link()) {
        Ok(notices) => notices,
        Err(error) => {
            let (endings, error) = (claimed.tasks.iter().map(hand_back).collect(), Some(error));
            return Admitted { jobs: Vec::new(), endings, has_handed_back: true, error };
        }
    };
    let (holds, admitted) = Default::default();
    let mut admission =
        Admission { huey, site, notices: &notices, report, now: claimed.now, holds, admitted };
    let mut bytes = 0;
    let open = |stored| {
        if bytes > MOST_INPUT_BYTES {
            return admission.keep(Err(hand_back(&stored).into()));
        }
        admission
            .keep(Job::open(huey, stored, report))
            .inspect(|job| bytes += job.arguments().len())
    };
    let jobs: Vec<_> = claimed.tasks.into_iter().filter_map(open).collect();
    let is_arriving = |job: &Job| job.header.arriving.is_some() && !job.is_revoked(&notices);
    let jobs = admission.take_keys(jobs, is_arriving);
    let jobs = admission.sift(jobs, |admission, job| Ok(admission.unstage(job)));
    let jobs = admission.fill(jobs);
    let jobs = admission.sift(jobs, |admission, job| Ok(admission.end_unwanted(job)));
    let jobs = admission.follow_twins(jobs);
    let jobs = admission.sift(jobs, Admission::postpone);
    let jobs = admission.take_keys(jobs, |it| it.options.is_unique() && it.header.unique.is_none());
    let jobs = admission.sift(jobs, Admission::broadcast);
    let jobs = admission.sift(jobs, |admission, job| Ok(admission.revoke_once(job)));
    let jobs = admission.permit(jobs);
    Admitted { jobs, ..admission.admitted }
}

impl Admission<'_> {
    fn keep(&mut self, decided: Result<Job, Box<Ending>>) -> Option<Job> {
        decided.map_err(|ending| self.admitted.endings.push(*ending)).ok()
    }

    pub fn hand_back(&mut self, job: &Job) {
        self.admitted.endings.push(job.return_to_place(self.waiting_place(job).as_ref()));
        self.admitted.has_handed_back = true;
    }

    /// Keeps the jobs for which `judge` has no ending.
    fn sift(
        &mut self,
        mut jobs: Vec<Job>,
        mut judge: impl FnMut(&mut Self, &Job) -> Result<Option<Ending>>,
    ) -> Vec<Job> {
        jobs.retain(|job| {
            match judge(self, job) {
                Ok(None) => return true,
                Ok(Some(ending)) => self.admitted.endings.push(ending),
                Err(error) => {
                    self.admitted.error = Some(error);
                    self.hand_back(job);
                }
            }
            false
        });
        jobs
    }

    /// This waits out an outage, since a mark whose answer was lost would fail a task that never
    /// started.
    pub fn commit(&self, txns: &[Txn]) -> Vec<Result<Verdict, Uncommitted>> {
        let mut again =
            |error: &Error| error.kind() == ErrorKind::Unavailable && !(self.site.is_halting)();
        self.huey.link().commit_each(txns, &mut again)
    }

    /// The verdict of each transaction, or `None` for one that could not be committed.
    pub fn verdicts(&mut self, txns: &[Txn]) -> Vec<Option<Verdict>> {
        let answers = self.commit(txns).into_iter();
        let mut note = |why: Uncommitted| self.admitted.error = Some(Error::from(why).into());
        answers.map(|answer| answer.map_err(&mut note).ok()).collect()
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
            let gathered = reader.as_mut().map(|reader| job.gather(huey, reader)).transpose();
            let gathered = gathered.map_err(|it| self.admitted.error = Some(it)).ok().flatten();
            reader.take_if(|reader| gathered.is_none() || reader.bytes > MOST_INPUT_BYTES);
            self.keep(match gathered {
                Some(gathered) => job.fill(huey, gathered, report),
                None => Err(hand_back(&job.stored).into()),
            })
        };
        jobs.into_iter().filter_map(fill).collect()
    }

    /// Ends a task that must not start at all.
    fn end_unwanted(&self, job: &Job) -> Option<Ending> {
        let Self { huey, report, .. } = *self;
        if job.strikes().crashes >= MOST_CRASHES {
            let how = "its consumer died while running nothing else".into();
            Some(job.end(huey, Err(Stop::Crashed(how)), report))
        } else if job.is_revoked(self.notices) {
            Some(job.close(huey, report, Err(Failure::revoked())))
        } else {
            job.has_expired(self.now).then(|| job.close(huey, report, Err(Failure::expired())))
        }
    }

    fn follow_twins(&mut self, jobs: Vec<Job>) -> Vec<Job> {
        let mut twins = Twins::read(self.huey, &jobs);
        self.sift(jobs, |admission, job| match (&job.header.twin, &mut twins) {
            (None, _) => Ok(None),
            (Some(_), Ok(twins)) if twins.must_wait(job) => {
                admission.admitted.has_handed_back = true;
                Ok(Some(hand_back(&job.stored)))
            }
            (Some(_), Ok(twins)) => Ok(twins.follow(admission.huey, job, admission.report)),
            (Some(_), Err(error)) => Err(error.clone()),
        })
    }

    /// Puts off a task whose time has not come, or whose queue or group is held up.
    fn postpone(&mut self, job: &Job) -> Result<Option<Ending>> {
        let task = &job.stored.task;
        Ok(if let Some(start) = job.header.start {
            Some(job.replace(self.huey, Header { start: None, ..job.header.clone() }, start.into()))
        } else if self.notices.get(Subject::Queue, Lane::parse(&task.queue).queue).is_some() {
            self.admitted.has_handed_back = true;
            Some(job.return_to_place(self.waiting_place(job).as_ref()))
        } else {
            self.is_held(&task.group)?.then(|| job.park(group_line(&task.group), Capacity::Gate, 0))
        })
    }

    fn is_held(&mut self, group: &str) -> Result<bool> {
        if self.notices.get(Subject::Group, group).is_none() {
            return Ok(false);
        }
        if !self.holds.contains_key(group) {
            self.holds.insert(group.into(), self.huey.is_held(group)?);
        }
        Ok(self.holds[group])
    }

    /// A broadcast that had to wait for something is sent now.
    fn broadcast(&mut self, job: &Job) -> Result<Option<Ending>> {
        let (task, token) = (&job.stored.task, job.stored.token);
        if job.options.delivery != Some(Delivery::Broadcast)
            || Lane::parse(&task.queue).addressee().is_some()
        {
            return Ok(None);
        }
        let copies = self.huey.copies(task, &job.header, job.arguments())?.into_iter();
        let sent = Report { started: Some(self.report.finished), ..self.report };
        let mut ending = job.erase(self.huey, sent, Ok(b"null"));
        ending.stage.extend(copies.map(|copy| copy.if_token(&task.id, token)));
        Ok(Some(ending))
    }

    /// Of the tasks that meet such a notice, the first uses it up.
    fn revoke_once(&mut self, job: &Job) -> Option<Ending> {
        let (name, id) = (job.definition.name, &job.stored.task.id);
        let notice = self.notices.get(Subject::Task, name)?;
        let use_up = Subject::Task.if_still(name, Some(notice)).and(Subject::Task.withdraw(name));
        // The revocation moves onto this task, so that a crash just now cannot lose it.
        let own = Subject::Claim.post(id, Notice::lasting(job.header.created.micros()), self.now);
        let txn = Txn::new().if_token(id, job.stored.token).and(use_up).and(own);
        match self.verdicts(&[txn]).pop().flatten() {
            Some(Verdict::Applied) => {
                Some(job.close(self.huey, self.report, Err(Failure::revoked())))
            }
            Some(Verdict::Refused { guard: 1, found: None }) => None,
            _ => Some(hand_back(&job.stored)),
        }
    }
}
