//! Stores a workflow that is too large for one transaction.
//!
//! Its steps are parked on a *stage*, which is a closed line, in as many transactions as they need.
//! One last transaction accepts the workflow, so either all of it starts or none of it does. Usually
//! that transaction also opens the line. If some steps are in [bundles](super::bundle), the line opens
//! once those have been unpacked.

use std::collections::BTreeSet;
use std::time::Duration;

use huey_storage::{Place, State, Txn};

use crate::client::Client;
use crate::client::connection::total_size;
use crate::enqueue::bundle;
use crate::enqueue::plan::{Message, Plan, pushes};
use crate::format::envelope::{Sealer, Version};
use crate::format::header::{Header, Start};
use crate::format::stage::StageName;
use crate::format::{keys, message, tags};
use crate::store::Store;
use crate::types::error::Result;
use crate::types::task_state::TaskState;
use crate::util::parallel;

const MAX_BATCH_OPS: usize = 2000;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// A stage that has not grown for this long has been abandoned.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);
/// How many tasks of an abandoned stage are read at a time. They may be bundles, which are large.
const MAX_DELETED: usize = 50;
/// A step that waits for this many others may get a counted gate.
const MIN_COUNTED: usize = 1000;

/// The transactions that store a large workflow.
pub(crate) struct Stage {
    pub name: StageName,
    /// These park the steps on the stage, and must be committed in order.
    pub batches: Vec<Txn>,
    /// Lets the workflow run. It is refused if the stage has been abandoned.
    pub accept: Txn,
    /// Whether [`bundle::unpack_all`] must be called after that.
    pub has_bundles: bool,
}

/// Whether a batch of this size, in operations and bytes, should take no more.
pub(super) fn is_full_batch((ops, bytes): (usize, usize)) -> bool {
    ops >= MAX_BATCH_OPS || bytes >= MAX_BATCH_BYTES
}

impl Plan {
    /// Whether the plan is too large for one transaction.
    pub fn is_large(&self) -> bool {
        let (ops, bytes) = total_size(self.messages.iter().map(Message::size));
        let ops = ops + 2 * self.outlines.len();
        self.messages.len() > 1 && (ops > MAX_BATCH_OPS || bytes > MAX_BATCH_BYTES)
    }

    /// Gives a counted gate to each step that waits for very many others, provided that some consumer
    /// is running and that all those which are can read such messages.
    pub fn count_large_gates(&mut self, store: &Store) -> Result<()> {
        let is_large = |message: &&Message| {
            message.header.dependencies.is_some_and(|waits| waits.count >= MIN_COUNTED)
        };
        let ids: BTreeSet<_> =
            self.messages.iter().filter(is_large).map(|step| step.task.id.clone()).collect();
        if ids.is_empty() || !store.can_all_read(Version::Second)? {
            return Ok(());
        }
        for Message { task, header, .. } in &mut self.messages {
            if let Some(dependencies) = &mut header.dependencies {
                dependencies.is_counted = ids.contains(&task.id);
            }
            for dependent in &mut header.dependents {
                dependent.is_counted = ids.contains(&dependent.to);
            }
        }
        Ok(())
    }

    /// Takes out of the plan the steps that it parks. Those in bundles stay in it, because freeing their
    /// memory takes time, and is better done once they have started.
    pub fn stage(&mut self, sealer: &Sealer) -> Stage {
        let (name, registration) = (StageName::fresh(), self.register());
        // A task that left the stage could be overtaken on its way to its sequence.
        let ordered = self.messages.extract_if(.., |message| message.header.sequence.is_some());
        let ordered: Vec<_> = ordered.collect();
        let others = self.messages.extract_if(.., |message| !bundle::is_for(message));
        let others: Vec<_> = others.map(|message| parked(message, &name)).collect();
        let bundled = &self.messages;
        let has_bundles = !bundled.is_empty();

        // The bundles come first, so that they are at the head of the line.
        let mut batches = parallel::map(&in_batches(bundled), |batch| {
            bundle::pack(&name, &pushes(sealer, batch))
        });
        let store = |batch: &[Message]| pushes(sealer, batch).and(count_at_gates(batch));
        batches.extend(in_batches(&others).into_iter().map(store));

        // The first transaction begins the stage, so there must be one.
        batches.resize(batches.len().max(1), Txn::new());

        let frame = |(index, batch): (usize, Txn)| {
            let start = if index == 0 { name.begin() } else { name.if_alive() };
            start.and(batch).and(name.keep_alive(ABANDONED_AFTER))
        };
        let batches = batches.into_iter().enumerate().map(frame).collect();
        // The steps in bundles are all counted at once, so that no gate opens between two bundles.
        let accept = if has_bundles {
            bundle::accept(&name).and(count_at_gates(bundled))
        } else {
            name.open()
        };
        let accept = name.if_alive().and(accept).and(store(&ordered)).and(registration);
        Stage { batches, accept, has_bundles, name }
    }
}

/// The message with the stage as its place. Its header remembers where it goes from there.
fn parked(mut message: Message, stage: &StageName) -> Message {
    match std::mem::replace(&mut message.place, stage.place()) {
        Place::Line(..) => message.header.staged = true,
        place => message.header.start = Start::of(&place).or(message.header.start),
    }
    message
}

/// Divides steps into those of each transaction.
fn in_batches(mut messages: &[Message]) -> Vec<&[Message]> {
    let mut batches = Vec::new();
    while !messages.is_empty() {
        let mut size = (0, 0);
        let fills_batch = |message: &Message| {
            size = total_size([size, message.size()]);
            is_full_batch(size)
        };
        let length = messages.iter().position(fills_batch).map_or(messages.len(), |last| last + 1);
        batches.extend(messages.split_off(..length));
    }
    batches
}

fn count_at_gates(messages: &[Message]) -> Txn {
    Header::count_at_gates(messages.iter().map(|message| &message.header))
}

/// Deals with the stages whose producer has died or given up. It deletes a workflow that has not been
/// accepted, and unpacks the rest of one that has.
pub(crate) fn take_over_abandoned(client: &Client) -> Result<()> {
    for (line, _) in client.read(|storage| storage.scan(keys::STAGES, "", 100))? {
        let name = StageName::of_line(&line);
        // Both keys are read in one call. Opening deletes both, so separate reads could mistake a
        // stage that has just opened for an abandoned stage.
        match &client.get(&[line, name.alive_key()])?[..] {
            [Some(state), None] if state.is_empty() => delete(client, &name)?,
            [Some(_), None] => bundle::unpack_all(client, &name)?,
            _ => {}
        }
    }
    Ok(())
}

fn delete(client: &Client, stage: &StageName) -> Result<()> {
    let line = stage.line();
    while let parked @ [_, ..] =
        &client.read(|storage| storage.list(State::Parked, &line, None, MAX_DELETED))?[..]
    {
        let delete = |stored: &huey_storage::Stored| {
            let header = message::held_resources(&stored.task);
            let txn = Txn::new().remove(&stored.task.id, stored.token).and(header.release_gates());
            let txn = txn.and(tags::delete(&header.tags, &stored.task.id, TaskState::Pending));
            header.workflow().into_iter().fold(txn, |txn, it| txn.delete(it.note(&stored.task.id)))
        };
        client.commit_all(&parked.iter().map(delete).collect::<Vec<_>>())?;
    }
    client.apply(Txn::new().delete(line))?;
    Ok(())
}
