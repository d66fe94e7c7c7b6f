//! Turns a call into the messages to store. Every mistake in a call is found here, before anything
//! is stored.

use std::collections::HashMap;

use huey_storage::{Place, Task, Time, Txn, Verdict};

use crate::format::envelope::Sealer;
use crate::format::message::{
    Dependent, Header, InputShape, MAX_DEPENDENTS, MAX_LISTED_STEPS, Start,
};
use crate::format::payload::MAX_PAYLOAD_BYTES;
use crate::format::unique_key::UniqueKey;
use crate::format::{codec, keys, message};
use crate::task::call::{Step, StepDependent, Target, UntypedCall};
use crate::task::config::Config;
use crate::task::registry::Signature;
use crate::types::error::{Error, Result};
use crate::types::event::{Event, EventKind};
use crate::types::id::TaskId;
use crate::types::names::check_name;
use crate::types::options::Options;
use crate::types::policies::Delivery;
use crate::types::record::Origin;

const MAX_HEADER_BYTES: usize = 64 << 10;

/// The result of an enqueue: the task's id, and whether that task already existed.
pub(crate) struct Receipt {
    pub id: TaskId,
    pub is_duplicate: bool,
}

/// A call that has been checked and is ready to be stored.
#[derive(Default)]
pub(crate) struct Plan {
    /// One message for each step. A step comes after the steps that it depends on.
    pub messages: Vec<Message>,
    /// The index of the step whose result is the call's.
    pub main: usize,
    /// The key and the options in force, if the call is a single unique task.
    pub unique: Option<(UniqueKey, Box<Options>)>,
    /// Whether the call is sent to every consumer now.
    pub is_broadcast: bool,
}

/// A task that has not been sealed yet.
#[derive(Clone)]
pub(crate) struct Message {
    /// The task without its body.
    pub task: Task,
    pub header: Header,
    pub arguments: Vec<u8>,
    pub place: Place,
}

impl Plan {
    /// `origin` is `None` for a call that the application enqueues itself.
    pub fn new(
        config: &Config,
        now: Time,
        call: UntypedCall,
        origin: Option<&Origin>,
    ) -> Result<Self> {
        let UntypedCall { steps, main } = call;
        if steps.iter().enumerate().any(|(index, step)| index != main && step.id.is_some()) {
            let message = "only a workflow's last step can have a chosen id; end it at the step \
                           that needs one, and enqueue the rest from there with ctx.enqueue";
            return Err(Error::Invalid(message.into()));
        }
        let ids: Vec<_> =
            steps.iter().map(|step| step.id.clone().unwrap_or_else(TaskId::fresh)).collect();
        let shapes: Vec<_> = steps.iter().map(|step| Some(step.dependencies?.shape)).collect();
        let is_callback: Vec<_> = steps
            .iter()
            .map(|step| step.dependencies.is_some_and(|inputs| inputs.count > 1))
            .collect();
        let mut origins = vec![origin.cloned(); steps.len()];
        let mut members = HashMap::<usize, Vec<String>>::new();
        let mut common = Header { created: now, ..Header::default() };
        config.listeners.add_headers(&mut common.headers);

        // Only a single task that is enqueued directly takes its unique key or is broadcast now.
        // For any other task, the consumer that claims it does so, once its arguments are complete.
        let is_single = steps.len() == 1;
        let is_direct = is_single && origin.is_none();
        let mut plan = Self { main, messages: Vec::with_capacity(steps.len()), ..Self::default() };
        for (index, step) in steps.into_iter().enumerate() {
            let mut header = Header { origin: origins[index].take(), ..common.clone() };
            header.members = members.remove(&index).unwrap_or_default();
            for &StepDependent { distance, input } in &step.dependents {
                let later = index + distance;
                let ignores_result =
                    matches!(shapes[later], Some(InputShape::Nothing | InputShape::Failure));
                header.dependents.push(Dependent {
                    to: ids[later].to_string(),
                    index: input,
                    ignores_result,
                    is_counted: false,
                });
                if input < MAX_LISTED_STEPS && is_callback[later] {
                    members.entry(later).or_default().push(ids[index].to_string());
                }
                origins[later] = Some(Origin::Task(ids[index].clone()));
            }
            let convert = step.target.linked().map(|signature| signature.arguments_json);
            let (mut message, options) = Message::new(config, step, &ids[index], header)?;
            if is_direct && options.delivery == Some(Delivery::Broadcast) {
                plan.is_broadcast =
                    message.place == Place::Now && !message.header.chosen && !options.is_unique();
            }
            if is_single && options.is_unique() {
                let name = config.registry.current_name(&message.task.name);
                let key =
                    UniqueKey::new(name, &options, &codec::comparable(convert, &message.arguments));
                message.header.unique = is_direct.then(|| key.clone());
                plan.unique = Some((key, options.into()));
            }
            plan.messages.push(message);
        }
        Ok(plan)
    }
}

impl Message {
    /// Checks one step, and returns its message and the options in force.
    fn new(
        config: &Config,
        step: Step,
        id: &TaskId,
        mut header: Header,
    ) -> Result<(Self, Options)> {
        let name = step.target.name();
        let invalid =
            |why| Error::Invalid(format!("the arguments of {name} cannot be stored: {why}"));
        let mut arguments = step.arguments.map_err(invalid)?;
        if arguments.len() > MAX_PAYLOAD_BYTES {
            let size = arguments.len();
            return Err(invalid(format!(
                "they are {size} bytes, and the limit is {MAX_PAYLOAD_BYTES}"
            )));
        }
        let signature = match step.target {
            Target::Linked(signature) => Some(signature),
            Target::Named(_) => {
                check_name("task name", name)?;
                let known = config.registry.get(name);
                arguments = check_arguments(name, known, arguments)?;
                known
            }
        };
        let options = config.options(signature, &step.options);
        signature.map_or_else(|| options.check(), |task| options.check_for(task.parameters))?;
        if let Some(id) = &step.id {
            check_name("id", id.as_str())?;
        }
        header.headers.extend(step.headers);
        let header_bytes: usize =
            header.headers.iter().map(|(name, value)| name.len() + value.len()).sum();
        if header_bytes > MAX_HEADER_BYTES {
            return Err(Error::Invalid(format!(
                "the headers of {name} are over {MAX_HEADER_BYTES} bytes"
            )));
        }
        if header.dependents.len() > MAX_DEPENDENTS {
            return Err(Error::Invalid(format!(
                "more than {MAX_DEPENDENTS} steps follow {name}; enqueue them from a task, through its context"
            )));
        }

        let task = Task {
            id: id.to_string(),
            name: name.into(),
            queue: options.queue_name().into(),
            group: options.group.as_deref().unwrap_or_default().into(),
            priority: options.priority.unwrap_or(0),
            body: Vec::new(),
        };
        // The queue, group and priority are stored beside the message, and not in its header.
        header.options =
            Options { queue: None, group: None, priority: None, ..step.options }.into();
        header.expires_at = step.expires_at;
        header.chosen = step.id.is_some();
        let place = if step.dependencies.is_some() {
            header.dependencies = step.dependencies;
            header.start = step.start;
            header.gate(&task.id).place()
        } else {
            step.start.map_or(Place::Now, Place::from)
        };
        Ok((Self { task, header, arguments, place }, options))
    }
}

/// Checks the arguments of a call by name, as far as this program knows the task.
fn check_arguments(name: &str, known: Option<&Signature>, arguments: Vec<u8>) -> Result<Vec<u8>> {
    let checked = match known {
        Some(task) => codec::by_name(task.parameters, &arguments)
            .and_then(|named| (task.check)(&named).map(|()| named.into_owned())),
        None if matches!(arguments.first(), Some(b'{' | b'[' | b'n')) => Ok(arguments),
        None => Err(codec::WRONG_SHAPE.into()),
    };
    checked.map_err(|why| {
        let parameters = known.map(|task| format!("({})", task.parameters.join(", ")));
        Error::Invalid(format!(
            "wrong arguments for {name}{}: {why}",
            parameters.unwrap_or_default()
        ))
    })
}

impl Message {
    /// The transaction that stores this task and makes its dependent steps wait for it.
    pub fn push(&self, sealer: &Sealer) -> Txn {
        let task = message::seal(sealer, &self.task, &self.header, &self.arguments);
        self.header.hold_gates().push(task, self.place.clone())
    }

    /// Prepares a unique task to be stored without its key, at the head of its queue. The consumer
    /// that claims the task takes the key, and then restores the task's own priority and start
    /// time.
    pub fn ask_for_key_later(&mut self) {
        self.header.unique = None;
        self.header.arriving = Some(std::mem::replace(&mut self.task.priority, i32::MAX));
        self.header.start = Start::of(&std::mem::replace(&mut self.place, Place::Now));
    }

    /// Roughly how many operations and bytes this message adds to a transaction.
    pub fn size(&self) -> (usize, usize) {
        let headers: usize = self.header.headers.values().map(String::len).sum();
        (1 + self.header.dependents.len(), self.arguments.len() + headers)
    }
}

/// The transaction that stores these messages.
pub(super) fn pushes(sealer: &Sealer, messages: &[Message]) -> Txn {
    messages.iter().map(|message| message.push(sealer)).reduce(Txn::and).unwrap_or_default()
}

impl Plan {
    pub fn main(&self) -> &Message {
        &self.messages[self.main]
    }

    /// The receipt for a call that has been stored.
    pub fn receipt(&self) -> Receipt {
        Receipt { id: self.main().task.id.as_str().into(), is_duplicate: false }
    }

    /// The receipt for a call whose chosen id is already in use.
    pub fn duplicate(&self) -> Receipt {
        Receipt { is_duplicate: true, ..self.receipt() }
    }

    /// The receipt that follows from the storage's verdict. If the unique key was taken, the error
    /// is the key's value, and the call must be merged with the task that holds the key.
    pub fn receipt_after(&self, verdict: Verdict) -> Result<Receipt, Option<Vec<u8>>> {
        match verdict {
            Verdict::Applied => Ok(self.receipt()),
            Verdict::Refused { guard, .. } if guard < self.claim_chosen_id().guards().len() => {
                Ok(self.duplicate())
            }
            Verdict::Refused { found, .. } => Err(found),
        }
    }

    /// Reserves the call's chosen id, if it has one. The transaction is refused if an unfinished
    /// task or a record has that id.
    pub fn claim_chosen_id(&self) -> Txn {
        let Message { task, header, .. } = self.main();
        if !header.chosen {
            return Txn::new();
        }
        let key = [keys::CHOSEN, &task.id].concat();
        let mut txn = Txn::new().if_key(key.clone(), None);
        for record_key in keys::records(&task.id) {
            txn = txn.if_key(record_key, None);
        }
        txn.put(key, "", None)
    }

    /// The transaction that stores all the plan's messages.
    pub fn pushes(&self, sealer: &Sealer) -> Txn {
        pushes(sealer, &self.messages)
    }

    /// The events that listeners get once the plan is stored.
    pub fn events(&self, config: &Config) -> Vec<Event> {
        let mut events = Vec::new();
        if !config.listeners.wants_events() {
            return events;
        }
        for Message { task, place, .. } in &self.messages {
            events.push(Event::of(EventKind::Enqueued, task, 1));
            if matches!(place, Place::At(_) | Place::After(_)) {
                events.push(Event::of(EventKind::Scheduled, task, 1));
            }
        }
        events
    }
}
