//! What stands between a claim and a start. Each claimed task leaves here as a job that may start
//! or as an ending. One that cannot be decided, because the storage is away, is handed back.

use std::collections::HashMap;

use huey_storage::{Capacity, Claimed, Error, ErrorKind, Time, Txn, Verdict};

use super::inputs::Reader;
use super::recovery::MOST_CRASHES;
use super::{Ending, Job, Lane, Report, Stop, hand_back};
use crate::flow::group_line;
use crate::link::fitting;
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
    pub would_overlap: &'a dyn Fn(&str) -> bool,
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
    let Ok(notices) = site.board.refresh(huey.link()) else {
        let endings = claimed.tasks.iter().map(hand_back).collect();
        return Admitted { jobs: Vec::new(), endings, has_handed_back: true };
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
    let jobs = admission.receive(jobs);
    let jobs = admission.sift(jobs, |admission, job| Ok(admission.unstage(job)));
    let jobs = admission.fill(jobs);
    let jobs = admission.sift(jobs, Admission::turn_away);
    let jobs = admission.permit(jobs);
    Admitted { jobs, ..admission.admitted }
}

impl Admission<'_> {
    fn keep(&mut self, decided: Result<Job, Box<Ending>>) -> Option<Job> {
        decided.map_err(|ending| self.admitted.endings.push(*ending)).ok()
    }

    pub fn hand_back(&mut self, job: &Job) {
        self.admitted.endings.push(hand_back(&job.stored));
        self.admitted.has_handed_back = true;
    }

    /// Keeps the jobs for which `judge` has no ending.
    fn sift(
        &mut self,
        mut jobs: Vec<Job>,
        judge: impl Fn(&mut Self, &Job) -> Result<Option<Ending>>,
    ) -> Vec<Job> {
        jobs.retain(|job| {
            match judge(self, job) {
                Ok(None) => return true,
                Ok(Some(ending)) => self.admitted.endings.push(ending),
                Err(_) => self.hand_back(job),
            }
            false
        });
        jobs
    }

    /// The verdicts, as far as there are any. It waits out an outage, since a mark whose answer
    /// was lost would fail a task that never started.
    pub fn commit(&self, mut txns: &[Txn]) -> Vec<Verdict> {
        let again =
            |error: &Error| error.kind() == ErrorKind::Unavailable && !(self.site.is_halting)();
        let mut verdicts = Vec::new();
        while let Some(batch @ [_, ..]) = txns.split_off(..fitting(txns.iter().map(Txn::size)))
            && let Ok(more) = self.huey.link().commit_while(batch, again)
        {
            verdicts.extend(more);
        }
        verdicts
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
    fn turn_away(&mut self, job: &Job) -> Result<Option<Ending>> {
        let (Self { huey, report, notices, .. }, task) = (&*self, &job.stored.task);
        let (huey, report, notices, lane) = (*huey, *report, *notices, Lane::parse(&task.queue));
        Ok(Some(if job.strikes().crashes >= MOST_CRASHES {
            job.end(
                huey,
                Err(Stop::Crashed("its consumer died while running nothing else".into())),
                report,
            )
        } else if job.is_revoked(notices) {
            job.close(huey, report, Err(Failure::revoked()))
        } else if job.has_expired(self.now) {
            job.close(huey, report, Err(Failure::expired()))
        } else if let Some(ending) = job.follow_twin(huey, report)? {
            ending
        } else if let Some(start) = job.header.start {
            job.replace(huey, Header { start: None, ..job.header.clone() }, start.into())
        } else if notices.get(Subject::Queue, lane.queue).is_some() {
            self.admitted.has_handed_back = true;
            hand_back(&job.stored)
        } else if self.is_held(&task.group)? {
            job.park(group_line(&task.group), Capacity::Gate, 0)
        } else if let Some(ending) = job.meet_twin(huey, report)? {
            ending
        } else if job.options.delivery == Some(Delivery::Broadcast) && lane.addressee().is_none() {
            self.broadcast(job)?
        } else {
            return Ok(self.revoke_once(job));
        }))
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
    fn broadcast(&self, job: &Job) -> Result<Ending> {
        let (task, token) = (&job.stored.task, job.stored.token);
        let copies = self.huey.copies(task, &job.header, job.arguments())?;
        let sent = Report { started: Some(self.report.finished), ..self.report };
        let mut ending = job.erase(self.huey, sent, Ok(b"null"));
        ending.beside.extend(copies.into_iter().map(|copy| copy.if_token(&task.id, token)));
        Ok(ending)
    }

    /// Of the tasks that meet such a notice, the first uses it up.
    fn revoke_once(&self, job: &Job) -> Option<Ending> {
        let (name, id) = (job.definition.name, &job.stored.task.id);
        let notice = self.notices.get(Subject::Task, name)?;
        let use_up = Subject::Task.if_still(name, Some(notice)).and(Subject::Task.withdraw(name));
        // The revocation moves onto this task, so that a crash just now cannot lose it.
        let own = Subject::Claim.post(id, Notice::lasting(job.header.created.micros()), self.now);
        match self.commit(&[Txn::new().if_token(id, job.stored.token).and(use_up).and(own)])[..] {
            [Verdict::Applied] => Some(job.close(self.huey, self.report, Err(Failure::revoked()))),
            [Verdict::Refused { guard: 1, found: None }] => None,
            _ => Some(hand_back(&job.stored)),
        }
    }
}
