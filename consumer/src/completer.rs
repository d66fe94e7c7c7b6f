//! The completer: commits every ending that is waiting, in one go and with no timer. It keeps
//! them through an outage, however long. Listeners hear of them on a thread of their own.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, at, bounded, never, select_biased};
use huey::internal::{Ending, Tidings, fitting, settle};
use huey::storage::{ErrorKind, Token};

use crate::Result;
use crate::shared::{Latch, Outage, Shared, spawn};

/// Listeners that fall this far behind hold the consumer up.
const MOST_UNTOLD: usize = 10_000;
const RETRY_REJECTED: Duration = Duration::from_secs(1);

/// Runs until `done` is set and nothing is left to commit, or to tell unless time is up.
pub(crate) fn run(shared: &Shared, endings: &Receiver<Ending>, done: &Latch) -> Result<()> {
    let ((news, untold), (alive, ended)) = (bounded::<Tidings>(MOST_UNTOLD), bounded::<()>(0));
    let huey = shared.huey.clone();
    spawn("huey-listeners", move || {
        let _alive = alive;
        untold.iter().for_each(|tidings| tidings.tell(&huey));
    })?;
    commit(shared, endings, done, news)?;
    select_biased! {
        recv(ended) -> _ => {}
        recv(shared.halting.signal) -> _ => {}
    }
    Ok(())
}

fn commit(
    shared: &Shared,
    endings: &Receiver<Ending>,
    done: &Latch,
    news: Sender<Tidings>,
) -> Result<()> {
    let (mut outage, activity) = (Outage::of("commit outcomes"), &shared.progress.committing);
    let mut tell = |tidings| {
        select_biased! {
            send(news, tidings) -> _ => {}
            recv(shared.halting.signal) -> _ => {}
        }
    };
    // Endings that the storage has rejected are tried again later, while the others go on.
    let (mut waiting, mut rejected) = (Vec::new(), Vec::new());
    let mut retry_at = Instant::now();
    loop {
        if waiting.is_empty() {
            let (retry, done) = match rejected.is_empty() {
                true => (never(), &done.signal),
                false => (at(retry_at), &shared.halting.signal),
            };
            select_biased! {
                recv(endings) -> ending => waiting.extend(ending),
                recv(done) -> _ => return Ok(()),
                recv(retry) -> _ => {}
            }
        }
        if retry_at <= Instant::now() {
            waiting.splice(..0, rejected.drain(..));
        }
        waiting.extend(endings.try_iter());
        let count = fitting(waiting.iter().map(Ending::size));
        let batch: Vec<_> = waiting.drain(..count).collect();
        let held: Vec<_> = batch.iter().map(Held::by).collect();

        activity.begin();
        let mut again = |error: &huey::storage::Error| {
            outage.failed(error);
            activity.fail(error);
            error.kind() != ErrorKind::Invalid && !shared.halting.is_set()
        };
        let settled =
            settle(&shared.huey, batch, shared.bench.report(None), &mut again, &mut tell)?;
        shared.statistics.count(&shared.huey, settled.samples);
        for (ending, error) in settled.rejected {
            let error = format!("the storage rejects that of task {}: {error}", ending.id());
            outage.failed(&error);
            activity.fail(&error);
            Held::by(&ending).count_again(shared);
            rejected.push(ending);
            retry_at = Instant::now() + RETRY_REJECTED;
        }
        if rejected.is_empty() {
            outage.note(Ok::<_, &str>(()));
            activity.succeed();
        }
        Held::release(&held, shared);
    }
}

/// What the consumer counts for an ending until it is committed.
struct Held {
    token: Option<Token>,
    bytes: usize,
    is_returning: bool,
}

impl Held {
    fn by(ending: &Ending) -> Self {
        Self { token: ending.token(), bytes: ending.bytes, is_returning: ending.is_returning }
    }

    fn release(all: &[Self], shared: &Shared) {
        shared.claims.end(all.iter().filter_map(|held| held.token).collect());
        shared.load.held_bytes.fetch_sub(all.iter().map(|held| held.bytes).sum(), SeqCst);
        shared.load.held.fetch_sub(all.len(), SeqCst);
        shared.load.returning.fetch_sub(all.iter().filter(|it| it.is_returning).count(), SeqCst);
        shared.nudge();
    }

    /// Keeps an ending counted that is released with its batch, but has not been committed.
    fn count_again(self, shared: &Shared) {
        self.token.inspect(|token| shared.claims.reopen(*token));
        shared.load.held_bytes.fetch_add(self.bytes, SeqCst);
        shared.load.held.fetch_add(1, SeqCst);
        shared.load.returning.fetch_add(self.is_returning.into(), SeqCst);
    }
}
