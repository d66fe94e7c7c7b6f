//! Reads whether tasks have ended. Callers that ask at the same time share one read.

use std::collections::HashMap;

use huey_storage::{State, Stored};

use crate::life::{Lane, Opened};
use crate::link::batcher::{Pending, Reply, reply};
use crate::notices::{Notice, Subject};
use crate::record::Kept;
use crate::{Error, Failure, Huey, Result, TaskId};

/// The most tasks in one shared read.
const MOST_SHARED: usize = 1000;

/// What a look found out about one task. A `T` is what is known of one that has ended.
#[derive(Clone)]
pub(crate) enum Seen<T> {
    /// An error says why it will have no result.
    Ended(Result<T>),
    Unfinished,
    /// Unfinished, and waiting for a consumer that can read it. Only a thorough look sees this.
    SetAside,
}

impl<T> Seen<T> {
    pub(super) fn ended(self) -> Result<Option<T>> {
        match self {
            Self::Ended(ended) => ended.map(Some),
            Self::Unfinished | Self::SetAside => Ok(None),
        }
    }

    pub(super) fn and_then<U>(self, convert: impl FnOnce(T) -> Result<U>) -> Seen<U> {
        match self {
            Self::Ended(ended) => Seen::Ended(ended.and_then(convert)),
            Self::Unfinished => Seen::Unfinished,
            Self::SetAside => Seen::SetAside,
        }
    }
}

/// A thorough look also asks whether each task is still stored, and still has a chance to run.
pub(super) fn look(huey: &Huey, ids: &[&TaskId], is_thorough: bool) -> Result<Vec<Seen<Kept>>> {
    if let Some(id) = ids.iter().find(|id| !id.is_possible()) {
        return Err(Error::NotFound((*id).clone()));
    }
    let ids: Vec<_> = ids.iter().map(|id| id.as_str()).collect();
    let records = Kept::read(huey, &ids)?;
    let open: Vec<_> = (0..ids.len()).filter(|&at| is_thorough && records[at].is_none()).collect();
    let mut seen: Vec<_> =
        records.into_iter().map(|record| record.map_or(Seen::Unfinished, Seen::Ended)).collect();
    if open.is_empty() {
        return Ok(seen);
    }
    // The time first: a task that was unclaimed after it cannot have been claimed before it.
    let (now, wanted): (_, Vec<_>) =
        (huey.link().time()?, open.iter().map(|&at| ids[at]).collect());
    let mut revoked = HashMap::new();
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
                if Lane::parse(&stored.task.queue).task.is_some_and(|task| !task.is_empty()) {
                    seen[at] = Seen::SetAside;
                }
                let is_expired = Opened::new(huey, stored).0.has_expired(now);
                let failure =
                    revoked[&name].then(Failure::revoked).or(is_expired.then(Failure::expired));
                if let Some(failure) = failure {
                    seen[at] = Seen::Ended(Err(failure.into()));
                }
            }
        }
    }
    // Those may have ended between the two reads.
    let again = Kept::read(huey, &gone.iter().map(|&at| ids[at]).collect::<Vec<_>>())?;
    for (at, kept) in gone.into_iter().zip(again) {
        seen[at] = Seen::Ended(kept.unwrap_or_else(|| Err(Error::NotFound(ids[at].into()))));
    }
    Ok(seen)
}

/// A [`look`] that also reads the encoded results.
pub(super) fn look_for_results(
    huey: &Huey,
    ids: &[&TaskId],
    is_thorough: bool,
) -> Result<Vec<Seen<Vec<u8>>>> {
    let seen = look(huey, ids, is_thorough)?;
    let records = seen.iter().filter_map(|seen| match seen {
        Seen::Ended(Ok(record)) => Some(record),
        _ => None,
    });
    let results = Kept::read_results(huey, records)?;
    let result = |record: Kept| Ok(record.outcome_among(huey, &results)??);
    Ok(seen.into_iter().map(|seen| seen.and_then(result)).collect())
}

/// What was seen of a task, with its result still encoded.
pub(super) type Answer = Result<Seen<Vec<u8>>>;

/// One caller's question about one task.
pub(crate) struct Request {
    huey: Huey,
    id: TaskId,
    is_thorough: bool,
    reply: Reply<Answer>,
}

impl Request {
    pub(super) fn new(
        huey: &Huey,
        id: &TaskId,
        is_thorough: bool,
    ) -> Result<(Self, Pending<Answer>)> {
        if !id.is_possible() {
            return Err(Error::NotFound(id.clone()));
        }
        let (reply, answer) = reply();
        Ok((Self { huey: huey.clone(), id: id.clone(), is_thorough, reply }, answer))
    }

    pub(crate) fn answer_all(requests: Vec<Self>) {
        let Some(huey) = requests.first().map(|request| request.huey.clone()) else { return };
        // The first is for quick looks, and the second for thorough ones.
        let mut kinds: [HashMap<TaskId, Vec<Reply<Answer>>>; 2] = Default::default();
        for Self { id, is_thorough, reply, .. } in requests {
            let [quick, thorough] = &mut kinds;
            if is_thorough { thorough } else { quick }.entry(id).or_default().push(reply);
        }
        let mut outage = None;
        for (by_task, is_thorough) in kinds.into_iter().zip([false, true]) {
            let mut by_task = by_task.into_iter();
            while let chunk @ [_, ..] =
                &mut by_task.by_ref().take(MOST_SHARED).collect::<Vec<_>>()[..]
            {
                let ids: Vec<_> = chunk.iter().map(|(id, _)| id).collect();
                // After one read has failed, the rest do not wait for the storage again.
                let seen =
                    outage.clone().map_or_else(|| look_for_results(&huey, &ids, is_thorough), Err);
                let seen = seen.unwrap_or_else(|error| {
                    let error = outage.insert(error);
                    ids.iter().map(|_| Seen::Ended(Err(error.clone()))).collect()
                });
                for ((_, replies), seen) in chunk.iter_mut().zip(seen) {
                    let answer = Ok(seen);
                    let answers = std::iter::repeat_n(answer, replies.len());
                    replies.drain(..).zip(answers).for_each(|(reply, it)| reply.send(it));
                }
            }
        }
    }
}
