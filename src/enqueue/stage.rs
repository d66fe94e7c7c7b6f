//! A workflow that is too large for one transaction is parked on a shut line, a stage, in as many
//! as it needs. One more opens the line, so it starts whole or not at all.

use std::time::Duration;

use huey_storage::{Capacity, Claim, Place, State, Txn};

use super::{Message, Plan};
use crate::envelope::Sealer;
use crate::link::Link;
use crate::message::{self, Start};
use crate::{Result, TaskId, keys};

/// The most operations and bytes that are stored in one go.
pub(super) const BATCH: (usize, usize) = (2000, 4 << 20);
/// A stage that has not grown for this long has been abandoned.
const PATIENCE: Duration = Duration::from_secs(600);

pub(crate) struct Stage {
    pub batches: Vec<Txn>,
    pub open: Txn,
    /// Lets the stage be cleared at once, if it is not going to be opened.
    pub abandon: Txn,
}

impl Plan {
    pub fn is_large(&self) -> bool {
        let sizes = self.messages.iter().map(Message::size);
        let (ops, bytes) = sizes.fold((0, 0), |all, one| (all.0 + one.0, all.1 + one.1));
        self.messages.len() > 1 && (ops > BATCH.0 || bytes > BATCH.1)
    }

    pub fn stage(self, sealer: &Sealer) -> Stage {
        let name = TaskId::fresh();
        let [line, alive] = [keys::STAGES, keys::STAGING].map(|it| [it, name.as_str()].concat());
        let is_alive = || Txn::new().if_key(&alive, Some(Vec::new()));
        let mut batches = Vec::new();
        let (mut batch, mut size) = (Txn::new().put(&line, "", None), (0, 0));
        for mut message in self.messages {
            if size.0 >= BATCH.0 || size.1 >= BATCH.1 {
                batches.push(batch.put(&alive, "", Some(PATIENCE)));
                (batch, size) = (is_alive(), (0, 0));
            }
            let shut = Place::Line(line.clone(), Capacity::Limit(0));
            match std::mem::replace(&mut message.place, shut) {
                Place::Line(..) => message.header.staged = true,
                place => message.header.start = Start::of(&place).or(message.header.start),
            }
            size = (size.0 + message.size().0, size.1 + message.size().1);
            batch = batch.and(message.push(sealer));
        }
        batches.push(batch.put(&alive, "", Some(PATIENCE)));
        let open = is_alive().delete(&alive).delete(&line).resize(&line, Capacity::Gate);
        Stage { batches, open, abandon: Txn::new().delete(&alive) }
    }
}

/// Deletes what abandoned stages hold.
pub(crate) fn clear_abandoned(link: &Link) -> Result<()> {
    for (line, _) in link.read(|storage| storage.scan(keys::STAGES, "", 100))? {
        let alive = line.replacen(keys::STAGES, keys::STAGING, 1);
        // Read at one moment, since opening deletes both.
        if link.read(|storage| storage.get(&[&line, &alive]))?.values != [Some(Vec::new()), None] {
            continue;
        }
        while let parked @ [_, ..] =
            &link.read(|it| it.list(State::Parked, &line, None, Claim::MAX))?[..]
        {
            let delete = |stored: &huey_storage::Stored| {
                let header = message::holdings(&stored.task);
                Txn::new().remove(&stored.task.id, stored.token).and(header.release_gates())
            };
            link.commit_all(&parked.iter().map(delete).collect::<Vec<_>>())?;
        }
        link.apply(Txn::new().delete(line))?;
    }
    Ok(())
}
