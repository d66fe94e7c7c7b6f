//! A workflow that is too large for one transaction is parked on a shut line, a stage, in as many
//! as it needs. One more opens the line, so it starts whole or not at all.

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

pub(crate) struct Stage {
    pub batches: Vec<Txn>,
    pub open: Txn,
    /// Lets the stage be cleared at once, if it is not going to be opened.
    pub abandon: Txn,
}

/// Whether a batch of this size, in operations and bytes, should take no more.
pub(super) fn is_full_batch((ops, bytes): (usize, usize)) -> bool {
    ops >= MAX_BATCH_OPS || bytes >= MAX_BATCH_BYTES
}

impl Plan {
    pub fn is_large(&self) -> bool {
        let (ops, bytes) = total_size(self.messages.iter().map(Message::size));
        self.messages.len() > 1 && (ops > MAX_BATCH_OPS || bytes > MAX_BATCH_BYTES)
    }

    pub fn stage(self, sealer: &Sealer) -> Stage {
        let name = TaskId::fresh();
        let [line, alive] = [keys::STAGES, keys::STAGING].map(|it| [it, name.as_str()].concat());
        let is_alive = || Txn::new().if_key(&alive, Some(Vec::new()));
        let mut batches = Vec::new();
        let (mut batch, mut size) = (Txn::new().put(&line, "", None), (0, 0));
        for mut message in self.messages {
            if is_full_batch(size) {
                batches.push(batch.put(&alive, "", Some(ABANDONED_AFTER)));
                (batch, size) = (is_alive(), (0, 0));
            }
            let shut = Place::Line(line.clone(), Capacity::Limit(0));
            match std::mem::replace(&mut message.place, shut) {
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

/// Deletes what abandoned stages hold.
pub(crate) fn delete_abandoned(client: &Client) -> Result<()> {
    for (line, _) in client.read(|storage| storage.scan(keys::STAGES, "", 100))? {
        let alive = line.replacen(keys::STAGES, keys::STAGING, 1);
        // Read at one moment, since opening deletes both.
        if client.read(|storage| storage.get(&[&line, &alive]))?.values != [Some(Vec::new()), None]
        {
            continue;
        }
        while let parked @ [_, ..] =
            &client.read(|it| it.list(State::Parked, &line, None, Claim::MAX))?[..]
        {
            let delete = |stored: &huey_storage::Stored| {
                let header = message::holdings(&stored.task);
                Txn::new().remove(&stored.task.id, stored.token).and(header.release_gates())
            };
            client.commit_all(&parked.iter().map(delete).collect::<Vec<_>>())?;
        }
        client.apply(Txn::new().delete(line))?;
    }
    Ok(())
}
