//! The completer: commits every ending that is waiting, in one go and with no timer. It keeps
//! them through an outage, however long. Listeners hear of them on a thread of their own.

use std::sync::atomic::Ordering::SeqCst;

use crossbeam_channel::{Receiver, Sender, bounded, select_biased};
use huey::internal::{Ending, Tidings, fitting, settle};
use huey::storage::ErrorKind;

use crate::Result;
use crate::shared::{Latch, Outage, Shared, spawn};

/// Listeners that fall this far behind hold the consumer up.
const MOST_UNTOLD: usize = 10_000;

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
    let mut outage = Outage::of("commit outcomes");
    let mut waiting = Vec::new();
    let mut tell = |tidings| {
        select_biased! {
            send(news, tidings) -> _ => {}
            recv(shared.halting.signal) -> _ => {}
        }
    };
    loop {
        if waiting.is_empty() {
            select_biased! {
                recv(endings) -> ending => waiting.extend(ending),
                recv(done.signal) -> _ => return Ok(()),
            }
        }
        waiting.extend(endings.try_iter());
        let count = fitting(waiting.iter().map(Ending::size));
        let batch: Vec<_> = waiting.drain(..count).collect();
        let bytes = batch.iter().map(|ending| ending.bytes).sum();
        let returned = batch.iter().filter(|ending| ending.is_returning).count();
        let tokens = batch.iter().filter_map(Ending::token).collect();

        let mut again = |error: &huey::storage::Error| {
            outage.failed(error);
            error.kind() != ErrorKind::Invalid && !shared.halting.is_set()
        };
        let (_, samples) = settle(&shared.huey, batch, &mut again, &mut tell)?;
        shared.statistics.count(&shared.huey, samples);
        outage.note(Ok::<_, &str>(()));
        shared.claims.end(tokens);
        shared.load.held_bytes.fetch_sub(bytes, SeqCst);
        shared.load.held.fetch_sub(count, SeqCst);
        shared.load.returning.fetch_sub(returned, SeqCst);
        shared.nudge();
    }
}
