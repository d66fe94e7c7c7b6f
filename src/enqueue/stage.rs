//! Stores a workflow that is too large for one transaction.
//!
//! Its steps are parked on a *stage*, which is a closed line, in as many transactions as they need.
//! One last transaction opens the line, so either the whole workflow starts or none of it does.

use std::time::Duration;

use huey_storage::{Capacity, Claim, Place, State, Txn};

use crate::client::Client;
use crate::client::connection::total_size;
use crate::enqueue::plan::{Message, Plan};
use crate::format::envelope::Sealer;
use crate::format::message::Start;
use crate::format::{keys, message};
use crate::types::error::Result;
use crate::types::id::TaskId;

const MAX_BATCH_OPS: usize = 2000;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// A stage that has not grown for this long has been abandoned.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// The transactions that store a large workflow.
pub(crate) struct Stage {
    /// These park the steps on the stage, and must be committed in order.
    pub batches: Vec<Txn>,
    /// Releases the steps. It is refused if the stage has been abandoned.
    pub open: Txn,
    /// Marks the stage as abandoned, so that the cleaner can delete it without waiting for it to
    /// expire.
    pub abandon: Txn,
}

/// Whether a batch of this size, in operations and bytes, should take no more.
pub(super) fn is_full_batch((ops, bytes): (usize, usize)) -> bool {
    ops >= MAX_BATCH_OPS || bytes >= MAX_BATCH_BYTES
}

impl Plan {
    /// Whether the plan is too large for one transaction.
    pub fn is_large(&self) -> bool {
        let (ops, bytes) = total_size(self.messages.iter().map(Message::size));
        self.messages.len() > 1 && (ops > MAX_BATCH_OPS || bytes > MAX_BATCH_BYTES)
    }

    pub fn stage(self, sealer: &Sealer) -> Stage {
        let name = TaskId::fresh();
        let line = [keys::STAGES, name.as_str()].concat();
        let alive = [keys::STAGING, name.as_str()].concat();
        let is_alive = || Txn::new().if_key(&alive, Some(Vec::new()));
        let mut batches = Vec::new();
        let mut batch = Txn::new().put(&line, "", None);
        let mut size = (0, 0);
        for mut message in self.messages {
            if is_full_batch(size) {
                batches.push(batch.put(&alive, "", Some(ABANDONED_AFTER)));
                batch = is_alive();
                size = (0, 0);
            }
            let on_stage = Place::Line(line.clone(), Capacity::Limit(0));
            // The header remembers where the step goes once the stage has opened.
            match std::mem::replace(&mut message.place, on_stage) {
                Place::Line(..) => message.header.staged = true,
                place => message.header.start = Start::of(&place).or(message.header.start),
            }
            size = total_size([size, message.size()]);
            batch = batch.and(message.push(sealer));
        }
        batches.push(batch.put(&alive, "", Some(ABANDONED_AFTER)));
        let open = is_alive().delete(&alive).delete(&line).resize(&line, Capacity::Gate);
        Stage { batches, open, abandon: Txn::new().delete(&alive) }
    }
}

/// Deletes the steps on stages whose producer has died or given up.
pub(crate) fn delete_abandoned(client: &Client) -> Result<()> {
    for (line, _) in client.read(|storage| storage.scan(keys::STAGES, "", 100))? {
        let alive = line.replacen(keys::STAGES, keys::STAGING, 1);
        // Both keys are read in one call. Opening deletes both, so separate reads could mistake a
        // stage that has just opened for an abandoned stage.
        if client.read(|storage| storage.get(&[&line, &alive]))?.values != [Some(Vec::new()), None]
        {
            continue;
        }
        while let parked @ [_, ..] =
            &client.read(|storage| storage.list(State::Parked, &line, None, Claim::MAX))?[..]
        {
            let delete = |stored: &huey_storage::Stored| {
                let header = message::held_resources(&stored.task);
                Txn::new().remove(&stored.task.id, stored.token).and(header.release_gates())
            };
            client.commit_all(&parked.iter().map(delete).collect::<Vec<_>>())?;
        }
        client.apply(Txn::new().delete(line))?;
    }
    Ok(())
}
