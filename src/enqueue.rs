//! From a call to a push. Whatever is wrong with a call is found here, before anything is stored.

use huey_storage::{Task, Time, Txn};

use crate::call::{Draft, Target};
use crate::message::{self, Header, LARGEST};
use crate::options::check_name;
use crate::registry::Definition;
use crate::{Call, Error, Handle, Huey, Options, Result, TaskId, codec};

/// `enqueue_all` commits when it has gathered this many tasks, or this many bytes.
const BATCH: (usize, usize) = (2000, 4 << 20);

impl Huey {
    /// Stores a task for a consumer to run. Once this has returned `Ok`, it is not lost.
    pub fn enqueue<T>(&self, call: Call<T>) -> Result<Handle<T>> {
        let (id, push) = self.push(call.draft)?;
        self.link().commit(&[push])?;
        Ok(self.handle(id))
    }

    /// Stores many tasks, in order and in batches. This is not atomic: if it fails after some have
    /// gone in, [`Error::Partial`] lists them.
    pub fn enqueue_all<T>(
        &self,
        calls: impl IntoIterator<Item = Call<T>>,
    ) -> Result<Vec<Handle<T>>> {
        let mut enqueued = Vec::new();
        match self.push_all(&mut calls.into_iter().map(|call| call.draft), &mut enqueued) {
            Ok(()) => Ok(enqueued.into_iter().map(|id| self.handle(id)).collect()),
            Err(cause) if enqueued.is_empty() => Err(cause),
            Err(cause) => Err(Error::Partial { enqueued, cause: Box::new(cause) }),
        }
    }

    fn push_all(
        &self,
        drafts: &mut dyn Iterator<Item = Draft>,
        enqueued: &mut Vec<TaskId>,
    ) -> Result<()> {
        let mut pushes = drafts.map(|draft| self.push(draft)).peekable();
        while pushes.peek().is_some() {
            let (mut ids, mut txns, mut bytes) = (Vec::new(), Vec::new(), 0);
            while txns.len() < BATCH.0
                && bytes < BATCH.1
                && let Some(push) = pushes.next_if(|push| push.is_ok() || txns.is_empty())
            {
                let (id, txn) = push?;
                bytes += txn.size().1;
                ids.push(id);
                txns.push(txn);
            }
            self.link().commit(&txns)?;
            enqueued.extend(ids);
        }
        Ok(())
    }

    /// Says whether [`enqueue`](Self::enqueue) would accept a call.
    #[doc(hidden)]
    pub fn check<T>(&self, call: Call<T>) -> Result<()> {
        self.push(call.draft).map(drop)
    }

    pub(crate) fn push(&self, draft: Draft) -> Result<(TaskId, Txn)> {
        let name = draft.target.name();
        let unfit =
            |why| Error::Invalid(format!("the arguments of {name} cannot be stored: {why}"));
        let mut arguments = draft.arguments.map_err(unfit)?;
        if arguments.len() > LARGEST {
            return Err(unfit(format!(
                "they are {} bytes, and the limit is {LARGEST}",
                arguments.len()
            )));
        }
        let definition = match draft.target {
            Target::Linked(def) => Some(&def.0),
            Target::Named(_) => {
                check_name("task", name)?;
                let known = self.registry().get(name);
                arguments = fit(name, known, arguments)?;
                known
            }
        };
        let options = self.options(definition, &draft.options);
        options.check()?;

        let id = TaskId::fresh();
        let task = Task {
            id: id.to_string(),
            name: name.into(),
            queue: options.queue_name().into(),
            priority: options.priority.unwrap_or(0),
            ..Task::default()
        };
        // The queue and priority are stored beside the message.
        let options = Options { queue: None, priority: None, ..draft.options };
        let header = Header { created: Time::now(), options, ..Header::default() };
        let task = message::seal(&self.config.sealer, task, &header, &arguments);
        Ok((id, Txn::new().push(task, draft.place)))
    }
}

/// Checks the arguments of a call by name, as far as this program knows the task.
fn fit(name: &str, known: Option<&Definition>, arguments: Vec<u8>) -> Result<Vec<u8>> {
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
