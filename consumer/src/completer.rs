//! The completer: commits every ending that is waiting, in one go and with no timer. It keeps
//! them through an outage, however long.

use std::sync::atomic::Ordering::SeqCst;

use crossbeam_channel::{Receiver, select_biased};
use huey::internal::{Ending, fitting};
use huey::storage::{ErrorKind, Guard, Txn, Verdict};

use crate::Result;
use crate::shared::{Latch, Outage, Shared};

/// Runs until `done` is set and nothing is left to commit.
pub(crate) fn run(shared: &Shared, endings: &Receiver<Ending>, done: &Latch) -> Result<()> {
    let mut outage = Outage::of("commit outcomes");
    let mut waiting = Vec::new();
    loop {
        if waiting.is_empty() {
            select_biased! {
                recv(endings) -> ending => waiting.extend(ending),
                recv(done.signal) -> _ => return Ok(()),
            }
        }
        waiting.extend(endings.try_iter());
        let count = fitting(waiting.iter().map(|ending| &ending.txn));
        let (txns, sizes): (Vec<_>, Vec<_>) =
            waiting.drain(..count).map(|ending| (ending.txn, ending.bytes)).unzip();

        let committed = shared.huey.link().commit_while(&txns, |error| {
            outage.failed(error);
            error.kind() != ErrorKind::Invalid && !shared.halting.is_set()
        });
        let verdicts = committed?;
        outage.note(Ok::<_, &str>(()));
        txns.iter()
            .zip(verdicts)
            .filter(|it| it.1 != Verdict::Applied)
            .for_each(|it| refused(it.0));

        shared.load.held_bytes.fetch_sub(sizes.iter().sum(), SeqCst);
        shared.load.held.fetch_sub(count, SeqCst);
        shared.nudge();
    }
}

fn refused(txn: &Txn) {
    if let Some(Guard::Token { id, .. }) = txn.guards().first() {
        tracing::warn!(
            id,
            "the outcome was refused, because this consumer no longer holds the task"
        );
    }
}
