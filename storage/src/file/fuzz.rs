//! The entry point for fuzzing the log's frames. It skips the checksum, which random input would
//! never pass.

use super::log;
use crate::local::rows::Rows;
use crate::{Claim, CommitId, Place, State, Storage, Task, Token, Txn, memory};

/// Applies a frame's payload, and then runs storage calls on the rows that result. Returns whether
/// the payload was valid.
pub fn read_frame(payload: &[u8]) -> bool {
    let mut rows = Rows::default();
    if log::apply(payload, &mut rows).is_err() {
        return false;
    }
    assert!(rows.snapshot().all(|change| change.encode(&mut Vec::new()).is_ok()));
    let storage = memory::open(rows, std::sync::Arc::new(crate::Time::now));
    let push = Txn::new().put("lease", "", None).push(Task::default(), Place::Now);
    let _ = storage.commit(CommitId::fresh(), &[push.add("count/completed", 1, None)]);
    let queues = &[("default", 9)];
    let _ = storage.claim(&Claim {
        lease: "lease",
        token: Token::fresh(),
        queues,
        max: 9,
        max_bytes: 99,
    });
    for state in State::ALL {
        for (place, _) in storage.counts(state).unwrap_or_default() {
            let tasks = storage.list(state, &place, None, 9).unwrap_or_default();
            let txns: Vec<_> =
                tasks.iter().map(|it| Txn::new().remove(&it.task.id, it.token)).collect();
            let _ = storage.commit(CommitId::fresh(), &txns);
        }
    }
    storage.sweep(9).is_ok()
}
