//! Calls whose steps have ids that the caller has chosen. Such a call is stored only if none is in use.

use huey_storage::{Guard, Place, Task, Txn, Verdict};

use crate::enqueue::plan::{Message, Plan, Receipt};
use crate::format::envelope::Sealer;
use crate::format::header::Header;
use crate::format::payload::MAX_PAYLOAD_BYTES;
use crate::format::subqueue::Subqueue;
use crate::format::{keys, packed};
use crate::types::error::{Error, Result};
use crate::types::id::TaskId;

/// An id is guarded by its own key and by those of its three kinds of record.
const GUARDS_PER_ID: usize = 4;
/// A carrier's call shares its transaction with the carrier's own removal.
const MAX_CARRIED_OPS: usize = Txn::MAX_OPS / 2;

impl Plan {
    /// The chosen ids, with that of the last step first.
    pub fn chosen_ids(&self) -> impl Iterator<Item = &str> {
        let others = self.messages[..self.main].iter().chain(&self.messages[self.main + 1..]);
        let chosen = [self.main()].into_iter().chain(others).filter(|step| step.header.chosen);
        chosen.map(|step| step.task.id.as_str())
    }

    pub fn has_chosen_ids(&self) -> bool {
        self.chosen_ids().next().is_some()
    }

    /// Whether a step other than the last has a chosen id.
    pub fn has_earlier_chosen_ids(&self) -> bool {
        self.chosen_ids().any(|id| id != self.main().task.id)
    }

    /// Reserves the chosen ids. The transaction is refused if an unfinished task or a record has one.
    pub fn claim_chosen_ids(&self) -> Txn {
        let claim = |txn: Txn, id| txn.put([keys::CHOSEN, id].concat(), "", None);
        self.chosen_ids().fold(self.if_ids_unused(), claim)
    }

    pub fn if_ids_unused(&self) -> Txn {
        let keys_of = |id| [[keys::CHOSEN, id].concat()].into_iter().chain(keys::records(id));
        self.chosen_ids().flat_map(keys_of).fold(Txn::new(), |txn, key| txn.if_key(key, None))
    }

    /// What follows if the guard at this index has failed, counted from the first of those on the ids. It is
    /// `None` for a later guard.
    pub fn after_refusal(&self, guard: usize) -> Option<Result<Receipt>> {
        Some(receipt_for_used(self.receipt().id, self.chosen_ids().nth(guard / GUARDS_PER_ID)?))
    }

    /// The receipt that follows from the storage's verdict. If the unique key was taken, the outer error
    /// is the key's value, and the call must be merged with the task that holds the key.
    pub fn receipt_after(&self, verdict: Verdict) -> Result<Result<Receipt>, Option<Vec<u8>>> {
        match verdict {
            Verdict::Applied => Ok(Ok(self.receipt())),
            Verdict::Refused { guard, found } => self.after_refusal(guard).ok_or(found),
        }
    }

    /// Puts a call that has chosen ids into a [carrier](crate::format::carrier). `place` says why, for errors.
    pub fn into_carrier(mut self, sealer: &Sealer, place: &str) -> Result<Self> {
        if self.ordered_size().tasks > 0 {
            return Err(Error::Invalid(format!(
                "{place}, an ordered call cannot have a chosen id"
            )));
        }
        if self.unique.is_some() {
            self.messages[self.main].ask_for_key_later();
        }
        let call = self.store(sealer).and(self.claim_chosen_ids());
        let (ops, bytes) = call.size();
        if ops > MAX_CARRIED_OPS || bytes > MAX_PAYLOAD_BYTES {
            return Err(Error::Invalid(format!(
                "{place}, a call with a chosen id can have about 2,000 steps and {MAX_PAYLOAD_BYTES} bytes"
            )));
        }
        // It goes to the front of the first step's queue, where a consumer will know that step's name.
        let Message { task: first, header, .. } = &self.messages[0];
        let task = Task {
            id: TaskId::fresh().to_string(),
            name: first.name.clone(),
            queue: Subqueue::parse(&first.queue).queue.into(),
            group: String::new(),
            priority: i32::MAX,
            body: Vec::new(),
        };
        let header = Header {
            created: header.created,
            origin: header.origin.clone(),
            carries: Some(self.main().task.id.clone()),
            ..Header::default()
        };
        let carrier = Message { task, header, arguments: packed::pack(&call), place: Place::Now };
        Ok(Self { messages: vec![carrier], ..Self::default() })
    }
}

/// The id that a guard of [`Plan::claim_chosen_ids`] is for.
pub(super) fn id_of(guard: &Guard) -> &str {
    match guard {
        Guard::Key { key, .. } => key.split_once('/').map_or("", |(_, id)| id),
        _ => "",
    }
}

/// The outcome of enqueueing the call with the id `own`, if the id `used` is in use.
pub(super) fn receipt_for_used(own: TaskId, used: &str) -> Result<Receipt> {
    if own.as_str() == used {
        return Ok(Receipt { id: own, is_duplicate: true });
    }
    Err(Error::Invalid(format!(
        "the id {used:?} of a step is in use, so its workflow was not enqueued"
    )))
}
