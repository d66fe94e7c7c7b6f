//! Turns a call into the messages to store. Every mistake in a call is found here, before anything
//! is stored.

use std::collections::HashMap;
use std::ops::Range;

use huey_storage::{Place, Task, Time, Txn};

use crate::enqueue::outline::outline_of;
use crate::format::envelope::Sealer;
use crate::format::gate::{Dependent, MAX_DEPENDENTS};
use crate::format::header::{Header, MAX_LISTED_STEPS, Membership, Start};
use crate::format::outline::Outline;
use crate::format::payload::MAX_PAYLOAD_BYTES;
use crate::format::sequence::Sequence;
use crate::format::subqueue::Subqueue;
use crate::format::unique_key::UniqueKey;
use crate::format::{carrier, codec, message, tags};
use crate::task::call::{Step, StepDependent, Target, UntypedCall};
use crate::task::config::Config;
use crate::task::registry::Signature;
use crate::task::routing::Routing;
use crate::types::error::{Error, Result};
use crate::types::event::{Event, EventKind};
use crate::types::id::TaskId;
use crate::types::names::{check_name, stored_key};
use crate::types::options::Options;
use crate::types::policies::Delivery;
use crate::types::record::Origin;
use crate::types::task_state::TaskState;

const MAX_HEADER_BYTES: usize = 64 << 10;
/// The most ordered tasks in a workflow, or among a task's follow-ups. One transaction must store them all,
/// because their order is that of their commits.
const MAX_ORDERED: usize = 5000;
/// That transaction also takes their permits on the gates of later steps.
const MAX_ORDERED_LINKS: usize = 5000;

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
    /// The outlines to store, each with the positions of its workflow's steps.
    pub outlines: Vec<(Range<usize>, Outline)>,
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
        mut call: UntypedCall,
        origin: Option<&Origin>,
    ) -> Result<Self> {
        call.share_headers(&config.listeners.inherited_headers);
        let UntypedCall { steps, main, whole } = call;
        let ids: Vec<_> =
            steps.iter().map(|step| step.id.clone().unwrap_or_else(TaskId::fresh)).collect();
        let mut outline = outline_of(&steps, &ids, whole)?;
        let is_callback: Vec<_> = steps
            .iter()
            .map(|step| step.dependencies.is_some_and(|inputs| inputs.count > 1))
            .collect();
        let is_shared: Vec<_> = steps.iter().map(|step| step.shared_gate.is_some()).collect();
        let mut origins = vec![origin.cloned(); steps.len()];
        let mut members = HashMap::<usize, Vec<String>>::new();
        let mut common = Header { created: now, ..Header::default() };
        config.listeners.add_headers(&mut common.headers);
        common.membership = outline.as_ref().map(|outline| {
            let (id, is_graph) = (ids[main].to_string(), outline.is_graph);
            Membership { id, is_graph, ..Membership::default() }.into()
        });

        // Only a single task that is enqueued directly takes its unique key or is broadcast now.
        // For any other task, the consumer that claims it does so, once its arguments are complete.
        let is_single = outline.is_none();
        let is_direct = is_single && origin.is_none();
        let mut plan = Self { main, messages: Vec::with_capacity(steps.len()), ..Self::default() };
        for (index, step) in steps.into_iter().enumerate() {
            let first_waiter = step.shared_gate.map(|distance| index - distance);
            let origin = match first_waiter {
                Some(first) => origins[first].clone(),
                None => origins[index].take(),
            };
            let mut header = Header { origin, ..common.clone() };
            header.shared_gate = first_waiter.map(|first| ids[first].to_string());
            header.members = members.remove(&index).unwrap_or_default();
            for &StepDependent { distance, input, ignores_result } in &step.dependents {
                let later = index + distance;
                header.dependents.push(Dependent {
                    to: ids[later].to_string(),
                    index: input,
                    ignores_result,
                    is_shared: is_shared[later],
                    ..Dependent::default()
                });
                if input < MAX_LISTED_STEPS && is_callback[later] {
                    members.entry(later).or_default().push(ids[index].to_string());
                }
                origins[later] = Some(Origin::Task(ids[index].clone()));
            }
            let convert = step.target.linked().map(|signature| signature.arguments_json);
            let (mut message, options, sequence) = Message::new(config, step, &ids[index], header)?;
            if let Some(outline) = &mut outline {
                outline.keep = outline.keep.max(Some(options.keep_time(true)));
                outline.keep_failed = outline.keep_failed.max(Some(options.keep_time(false)));
            }
            if is_direct && options.delivery == Some(Delivery::Broadcast) {
                plan.is_broadcast =
                    message.place == Place::Now && !message.header.chosen && !options.is_unique();
            }
            // A task must not join its sequence before it has its unique key.
            if let Some(sequence) = sequence.filter(|_| is_direct || !options.is_unique()) {
                message.join(sequence);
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
        plan.ordered_size().check()?;
        plan.outlines.extend(outline.map(|outline| (0..plan.messages.len(), outline)));
        Ok(plan)
    }

    pub fn ordered_size(&self) -> OrderedSize {
        let ordered = || self.messages.iter().filter(|message| message.header.sequence.is_some());
        OrderedSize {
            tasks: ordered().count(),
            links: ordered().map(|it| it.header.dependents.len()).sum(),
        }
    }

    /// Refuses a call that is unique and ordered, where it could not take its key as it is stored. It would
    /// have to join its sequence later, perhaps behind calls that were made after it.
    pub fn refuse_unique_with_order(&self, place: &str) -> Result<()> {
        match &self.unique {
            Some((_, options)) if options.is_ordered() => {
                Err(Error::Invalid(format!("{place}, a call cannot be both unique and ordered")))
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn check_dependents(name: &str, header: &Header) -> Result<()> {
    if header.dependents.len() <= MAX_DEPENDENTS {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "more than {MAX_DEPENDENTS} steps wait for {name} together with different other steps; \
         make some of them wait for a step that follows it"
    )))
}

/// How many tasks join a sequence when they are stored, and how many gates wait for those.
#[derive(Clone, Copy, Default)]
pub(crate) struct OrderedSize {
    pub tasks: usize,
    pub links: usize,
}

impl OrderedSize {
    pub fn check(self) -> Result<Self> {
        if self.tasks <= MAX_ORDERED && self.links <= MAX_ORDERED_LINKS {
            return Ok(self);
        }
        Err(Error::Invalid(format!(
            "more than {MAX_ORDERED} ordered tasks, or {MAX_ORDERED_LINKS} links from them to later steps, cannot be \
             stored together; enqueue them with enqueue_all"
        )))
    }
}

impl Message {
    /// Checks one step, and returns its message, the options in force, and the sequence that it can join now.
    fn new(
        config: &Config,
        step: Step,
        id: &TaskId,
        mut header: Header,
    ) -> Result<(Self, Options, Option<Sequence>)> {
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
        signature.map_or_else(|| options.check(), |task| task.check_options(&options))?;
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
        tags::check(&step.tags)?;
        header.tags = step.tags;
        check_dependents(name, &header)?;
        if let Some(step_name) = &step.name {
            check_name("step name", step_name)?;
        }
        header.step_name = step.name;

        // A line admits tasks by priority, which would break an order.
        let priority = options.priority.filter(|_| !options.is_ordered()).unwrap_or(0);
        let routing = Routing { name, signature, options: &options, arguments: &arguments };
        let has_parameter = options.ordered_by.is_some() || options.fair_by.is_some();
        let lacks_names = signature.is_none() && has_parameter && !arguments.starts_with(b"{");
        // Without all the arguments and their names, the keys are left for a consumer to find.
        let (sequence, subqueue) = if step.dependencies.is_some() || lacks_names {
            [&options.ordered_key, &options.fair_key]
                .into_iter()
                .flatten()
                .try_for_each(|key| stored_key(key).map(drop))?;
            (None, None)
        } else {
            (routing.sequence()?, routing.subqueue(options.queue_name(), priority)?)
        };
        let task = Task {
            id: id.to_string(),
            name: name.into(),
            queue: subqueue.unwrap_or_else(|| options.queue_name().into()),
            group: options.group.as_deref().unwrap_or_default().into(),
            priority,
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
            header.own_gate(&task.id).place()
        } else {
            step.start.map_or(Place::Now, Place::from)
        };
        Ok((Self { task, header, arguments, place }, options, sequence))
    }

    /// Puts the task at the back of a sequence. It keeps its start time, and waits for that in its turn.
    fn join(&mut self, sequence: Sequence) {
        let start = std::mem::replace(&mut self.place, sequence.place());
        self.header.sequence = Some(sequence);
        self.set_start(start);
    }

    /// Sets when a task that waits for no other step is due.
    pub fn set_start(&mut self, start: Place) {
        match self.header.sequence {
            None => self.place = start,
            Some(_) => self.header.start = Start::of(&start),
        }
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
        let mut txn = self.header.hold_gates().push(task, self.place.clone());
        txn = txn.and(tags::put(&self.header.tags, &self.task.id, TaskState::Pending, None));
        if let Some((note, workflow)) =
            self.header.note_if_added(&self.task.name).zip(self.header.workflow())
        {
            txn = txn.and(workflow.put_note(&self.task.id, &note, None));
        }
        match &self.header.carries {
            Some(id) => txn.take(carrier::line(id), &self.task.id, None),
            None => txn,
        }
    }

    /// Prepares a unique task to be stored without its key, at the head of its queue. The consumer
    /// that claims the task takes the key, and then restores the task's own priority and start
    /// time.
    pub fn ask_for_key_later(&mut self) {
        self.header.unique = None;
        self.task.queue = Subqueue::parse(&self.task.queue).queue.into();
        self.header.arriving = Some(std::mem::replace(&mut self.task.priority, i32::MAX));
        self.header.start = Start::of(&std::mem::replace(&mut self.place, Place::Now));
    }

    /// Roughly how many operations and bytes this message adds to a transaction.
    pub fn size(&self) -> (usize, usize) {
        let headers: usize = self.header.headers.values().map(String::len).sum();
        let others =
            usize::from(self.header.is_added()) + usize::from(self.header.carries.is_some());
        (
            1 + self.header.dependents.len() + self.header.tags.len() + others,
            self.arguments.len() + headers,
        )
    }

    /// The id by which the caller knows this task.
    pub fn public_id(&self) -> &str {
        self.header.carries.as_ref().unwrap_or(&self.task.id)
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
        Receipt { id: self.main().public_id().into(), is_duplicate: false }
    }

    /// The events that listeners get once the plan is stored.
    pub fn events(&self, config: &Config) -> Vec<Event> {
        let mut events = Vec::new();
        if !config.listeners.wants_events() {
            return events;
        }
        for Message { task, place, .. } in
            self.messages.iter().filter(|it| it.header.carries.is_none())
        {
            events.push(Event::of(EventKind::Enqueued, task, 1));
            if matches!(place, Place::At(_) | Place::After(_)) {
                events.push(Event::of(EventKind::Scheduled, task, 1));
            }
        }
        events
    }
}
