//! From a call to its messages. Whatever is wrong with a call is found here, before anything is
//! stored.

use huey_storage::{Place, Task, Txn, Verdict};

use super::Receipt;
use crate::call::{Draft, Step, Target};
use crate::envelope::Sealer;
use crate::flow::Held;
use crate::message::{self, Feed, Header, LARGEST, MOST_FEEDS, Shape, Start};
use crate::options::check_name;
use crate::registry::Definition;
use crate::{
    Delivery, Error, Event, EventKind, Huey, Options, Origin, Result, TaskId, codec, keys,
};

const LARGEST_HEADERS: usize = 64 << 10;

/// A call that is ready to be stored.
#[derive(Default)]
pub(crate) struct Plan {
    pub messages: Vec<Message>,
    /// The one whose result is the call's.
    pub main: usize,
    /// If it is one unique task: its key, and the options in force.
    pub unique: Option<(Held, Box<Options>)>,
    /// It is sent to every consumer now.
    pub is_broadcast: bool,
}

#[derive(Clone)]
pub(crate) struct Message {
    /// Without its body.
    pub task: Task,
    pub header: Header,
    pub arguments: Vec<u8>,
    pub place: Place,
}

impl Huey {
    pub(crate) fn plan(&self, draft: Draft, origin: Option<&Origin>) -> Result<Plan> {
        let Draft { steps, main } = draft;
        if steps.iter().enumerate().any(|(at, step)| at != main && step.id.is_some()) {
            let message = "only a workflow's last step can have a chosen id; end it at the step \
                           that needs one, and enqueue the rest from there with ctx.enqueue";
            return Err(Error::Invalid(message.into()));
        }
        let id = |step: &Step| step.id.clone().unwrap_or_else(TaskId::fresh);
        let ids: Vec<_> = steps.iter().map(id).collect();
        let shapes: Vec<_> = steps.iter().map(|step| Some(step.waits?.shape)).collect();
        let mut origins = vec![origin.cloned(); steps.len()];
        let mut common = Header { created: self.now(), ..Header::default() };
        self.hooks().add_headers(&mut common.headers);

        // Any other step is looked at by the consumer that claims it, once its arguments are whole.
        let (is_single, is_direct) = (steps.len() == 1, steps.len() == 1 && origin.is_none());
        let mut plan = Plan { main, messages: Vec::with_capacity(steps.len()), ..Plan::default() };
        for (at, step) in steps.into_iter().enumerate() {
            let mut header = Header { origin: origins[at].take(), ..common.clone() };
            for &(ahead, index) in &step.feeds {
                let bare = matches!(shapes[at + ahead], Some(Shape::Nothing | Shape::Failure));
                header.feeds.push(Feed { to: ids[at + ahead].to_string(), index, bare });
                origins[at + ahead] = Some(Origin::Task(ids[at].clone()));
            }
            let definition = step.target.linked();
            let (mut message, options) = self.message(step, &ids[at], header)?;
            if is_direct && options.delivery == Some(Delivery::Broadcast) {
                plan.is_broadcast =
                    message.place == Place::Now && !message.header.chosen && !options.is_unique();
            }
            if is_single && options.is_unique() {
                let arguments = codec::comparable(definition, &message.arguments);
                let held = Held::new(self.canonical(&message.task.name), &options, &arguments);
                message.header.unique = is_direct.then(|| held.clone());
                plan.unique = Some((held, options.into()));
            }
            plan.messages.push(message);
        }
        Ok(plan)
    }

    fn message(&self, step: Step, id: &TaskId, mut header: Header) -> Result<(Message, Options)> {
        let name = step.target.name();
        let unfit =
            |why| Error::Invalid(format!("the arguments of {name} cannot be stored: {why}"));
        let mut arguments = step.arguments.map_err(unfit)?;
        if arguments.len() > LARGEST {
            return Err(unfit(format!(
                "they are {} bytes, and the limit is {LARGEST}",
                arguments.len()
            )));
        }
        let definition = match step.target {
            Target::Linked(def) => Some(&def.0),
            Target::Named(_) => {
                check_name("task name", name)?;
                let known = self.registry().get(name);
                arguments = fit(name, known, arguments)?;
                known
            }
        };
        let options = self.options(definition, &step.options);
        definition.map_or_else(|| options.check(), |task| options.check_for(task.parameters))?;
        step.id.iter().try_for_each(|id| check_name("id", id.as_str()))?;
        header.headers.extend(step.headers);
        if header.headers.iter().map(|(name, it)| name.len() + it.len()).sum::<usize>()
            > LARGEST_HEADERS
        {
            return Err(Error::Invalid(format!(
                "the headers of {name} are over {LARGEST_HEADERS} bytes"
            )));
        }
        if header.feeds.len() > MOST_FEEDS {
            return Err(Error::Invalid(format!(
                "more than {MOST_FEEDS} steps follow {name}; enqueue them from a task, through its context"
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
        // The queue, group and priority are stored beside the message.
        header.options = Options { queue: None, group: None, priority: None, ..step.options };
        (header.expires_at, header.chosen) = (step.expires_at, step.id.is_some());
        let place = if step.waits.is_some() {
            (header.waits, header.start) = (step.waits, step.start);
            header.gate(&task.id).place()
        } else {
            step.start.map_or(Place::Now, Place::from)
        };
        Ok((Message { task, header, arguments, place }, options))
    }
}

/// Checks the arguments of a call by name, as far as this program knows the task.
pub(crate) fn fit(name: &str, known: Option<&Definition>, arguments: Vec<u8>) -> Result<Vec<u8>> {
    let checked = match known {
        Some(task) => codec::by_name(task.parameters, &arguments)
            .and_then(|named| (task.check)(&named).map(|()| named.into_owned())),
        None if matches!(arguments.first(), Some(b'{' | b'[' | b'n')) => Ok(arguments),
        None => Err(codec::SHAPE.into()),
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
    pub fn push(&self, sealer: &Sealer) -> Txn {
        let task = message::seal(sealer, &self.task, &self.header, &self.arguments);
        self.header.hold_gates().push(task, self.place.clone())
    }

    /// Stores a unique task without its key, at the head of its queue. The consumer that claims it
    /// asks for the key, and then gives it its own priority and start time.
    pub fn ask_for_key_later(&mut self) {
        self.header.unique = None;
        self.header.arriving = Some(std::mem::replace(&mut self.task.priority, i32::MAX));
        self.header.start = Start::of(&std::mem::replace(&mut self.place, Place::Now));
    }

    /// About what it adds to a transaction, in operations and bytes.
    pub fn size(&self) -> (usize, usize) {
        let headers: usize = self.header.headers.values().map(String::len).sum();
        (1 + self.header.feeds.len(), self.arguments.len() + headers)
    }
}

impl Plan {
    pub fn main(&self) -> &Message {
        &self.messages[self.main]
    }

    /// What it is once it has been stored.
    pub fn receipt(&self) -> Receipt {
        Receipt { id: self.main().task.id.as_str().into(), is_duplicate: false }
    }

    /// What it is if its chosen id is in use.
    pub fn duplicate(&self) -> Receipt {
        Receipt { is_duplicate: true, ..self.receipt() }
    }

    /// What it is after this verdict, or else the value that was found at its unique key.
    pub fn judge(&self, verdict: Verdict) -> Result<Receipt, Option<Vec<u8>>> {
        match verdict {
            Verdict::Applied => Ok(self.receipt()),
            Verdict::Refused { guard, .. } if guard < self.chosen().guards().len() => {
                Ok(self.duplicate())
            }
            Verdict::Refused { found, .. } => Err(found),
        }
    }

    /// Whether it takes more than one transaction, or a read, to store it.
    pub fn is_involved(&self) -> bool {
        self.is_broadcast || self.is_large()
    }

    /// Refuses it if its chosen id is in use.
    pub fn chosen(&self) -> Txn {
        let Message { task, header, .. } = self.main();
        if !header.chosen {
            return Txn::new();
        }
        let key = [keys::CHOSEN, &task.id].concat();
        let unused = |txn: Txn, key| txn.if_key(key, None);
        keys::records(&task.id)
            .into_iter()
            .fold(unused(Txn::new(), key.clone()), unused)
            .put(key, "", None)
    }

    /// All of its pushes, as one transaction.
    pub fn pushes(&self, sealer: &Sealer) -> Txn {
        self.messages
            .iter()
            .map(|message| message.push(sealer))
            .reduce(Txn::and)
            .unwrap_or_default()
    }

    /// What listeners are told once it is stored.
    pub fn events(&self, huey: &Huey) -> Vec<Event> {
        let mut events = Vec::new();
        for Message { task, place, .. } in self.messages.iter().filter(|_| huey.hooks().listens()) {
            events.push(Event::of(EventKind::Enqueued, task, 1));
            if matches!(place, Place::At(_) | Place::After(_)) {
                events.push(Event::of(EventKind::Scheduled, task, 1));
            }
        }
        events
    }
}
