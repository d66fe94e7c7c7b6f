//! The way in behind a frame's checksum, which no fuzzer would get past.

use super::log;
use crate::local::Local;
use crate::memory::{Memory, Rows};
use crate::{Claim, CommitId, Place, State, Storage, Task, Token, Txn};

/// Applies a frame's payload, and then uses whatever rows that has made. Says whether it was sound.
pub fn read_frame(payload: &[u8]) -> bool {
    let mut rows = Rows::default();
    if log::apply(payload, &mut rows).is_err() {
        return false;
    }
    assert!(rows.snapshot().all(|change| log::encode(&mut Vec::new(), &change).is_ok()));
    let storage = Local::on_rows(Memory::from(rows), std::sync::Arc::new(crate::Time::now));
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
