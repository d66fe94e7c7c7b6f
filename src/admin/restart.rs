//! Turns the record of a task that has no result back into that task.

use huey_storage::{Place, Time, Txn};

use crate::flow::notices::Subject;
use crate::flow::sequences;
use crate::format::envelope::Segment;
use crate::format::gate::Dependencies;
use crate::format::header::{Header, Start};
use crate::format::record::StoredRecord;
use crate::format::sequence::Sequence;
use crate::format::{carrier, keys, message, tags};
use crate::store::Store;
use crate::task::routing::Routing;
use crate::types::error::Result;
use crate::types::task_state::TaskState;

pub(super) struct Restart {
    pub record: StoredRecord,
    /// The header of the record's message, which the caller may change.
    pub header: Header,
    /// Otherwise the header says only what the task holds, and the message goes back unchanged.
    pub is_readable: bool,
    arguments: Segment,
}

impl Restart {
    pub fn new(store: &Store, record: StoredRecord) -> Self {
        let task = record.task();
        match message::open(&store.config.sealer, &task) {
            Ok((header, arguments)) => Self { record, header, is_readable: true, arguments },
            Err(_) => {
                let header = message::held_resources(&task);
                Self { record, header, is_readable: false, arguments: Segment::EMPTY }
            }
        }
    }

    /// The transaction that replaces the record with the task, and makes the task's dependents wait for it.
    pub fn into_txn(self, store: &Store, now: Time) -> Result<Txn> {
        let Self { record, mut header, is_readable, arguments } = self;
        let mut task = record.task();
        let mut txn = record.delete().delete([keys::ONCE, &task.id].concat());
        txn = txn.and(Subject::Claim.withdraw(&task.id));
        txn = txn.and(tags::put(&header.tags, &task.id, TaskState::Pending, None));
        if !is_readable {
            // A consumer checks it again. When it finishes, it will lower the counters of its counted gates a
            // second time, so they are raised by one here.
            let mut place = Place::Now;
            let turn = rejoin(store, &task.id, &mut header, &mut place, false)?;
            let gates = Header::count_at_gates([&header]).and(header.hold_gates());
            return Ok(txn.and(gates).push(task, place).and(turn));
        }
        // A step that has halted its ordered key gets its turn back. It must not wait for earlier steps, because
        // they could have the same key, and would then wait for it.
        let has_halted_key =
            header.sequence.as_ref().map_or(Ok(false), |it| has_halted(store, it, &task.id))?;
        let waits = header.dependencies.filter(|it| it.needs_inputs() && !has_halted_key);
        header.dependencies = waits.map(|it| Dependencies {
            is_counted: it.is_counted,
            ..Dependencies::new(it.count, it.shape)
        });
        let mut place = if waits.is_some() {
            header.sequence = None;
            header.own_gate(&task.id).place()
        } else {
            header.shared_gate = None;
            header.start.take().map_or(Place::At(record.header.due.max(now)), Place::from)
        };
        if record.state() == TaskState::Expired {
            header.expires_at = None;
        }
        header.retried = 0;
        header.restarts = header.restarts.wrapping_add(header.has_history.into());
        header.max_batch = None;
        header.staged = false;
        // If the task is unique, the consumer that claims it asks for its key again.
        header.unique = None;
        header.duplicate_of = None;
        header.add_attempt(record.header.last.into_owned());
        // The task lowered a counted gate's counter when it first finished. For this run it holds a permit
        // there instead, as at an ordinary gate.
        header.dependents.iter_mut().for_each(|dependent| dependent.is_counted = false);
        if header.chosen {
            txn = txn.put([keys::CHOSEN, &task.id].concat(), "", None);
        }
        let signature = store.config.registry.get(&task.name);
        let options = &store.config.options(signature, &header.options);
        let arguments = arguments.of(&task.body);
        // If the key cannot be found here, the consumer that claims the task looks for it.
        if waits.is_none() && signature.is_some() && header.carries.is_none() {
            let routing = Routing { name: &task.name, signature, options, arguments };
            let subqueue = routing.subqueue(&task.queue, task.priority).ok().flatten();
            task.queue = subqueue.unwrap_or(task.queue);
        }
        let turn = rejoin(store, &task.id, &mut header, &mut place, options.is_unique())?;
        let task = message::seal(&store.config.sealer, &task, &header, arguments);
        let carrying =
            header.carries.as_ref().map(|id| Txn::new().take(carrier::line(id), &task.id, None));
        Ok(txn
            .and(header.hold_gates())
            .push(task, place)
            .and(turn)
            .and(carrying.unwrap_or_default()))
    }
}

/// Decides where an ordered task goes. One that has halted its sequence gets its turn back through the
/// returned transaction, and any other goes to the back.
fn rejoin(
    store: &Store,
    id: &str,
    header: &mut Header,
    place: &mut Place,
    is_unique: bool,
) -> Result<Txn> {
    let Some(sequence) = header.sequence.take() else { return Ok(Txn::new()) };
    let mut turn = Txn::new();
    if has_halted(store, &sequence, id)? {
        turn = sequence.end_halt(id).and(sequence.give_turn(id));
    } else if is_unique {
        // It joins again once a consumer has given it its unique key.
        return Ok(turn);
    } else {
        let start = Start::of(&std::mem::replace(place, sequence.place()));
        header.start =
            start.filter(|start| !matches!(*start, Start::At(time) if time <= store.client.now()));
    }
    header.sequence = Some(sequence);
    Ok(turn)
}

pub(super) fn has_halted(store: &Store, sequence: &Sequence, id: &str) -> Result<bool> {
    Ok(sequences::block(&store.client, sequence)?.is_some_and(|it| it.halted && it.id == id))
}
