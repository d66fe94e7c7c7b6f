//! An async mutex for each name, which serves the callers of this process in order of arrival.
//!
//! Callers that compete for one thing in the storage take turns here first. If all of them asked
//! the storage at once, each success would make all the others ask again.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_channel::{Receiver, Sender};
use event_listener::{Event, EventListener};

use crate::util::sync::locked;

/// The queues by name, each with the number of its members. A queue exists only while someone has
/// or awaits its turn.
#[derive(Default)]
pub(crate) struct KeyedMutex(Mutex<HashMap<String, (Arc<Queue>, usize)>>);

struct Queue {
    /// A channel with room for one message. Sending takes the turn, and receiving gives it up.
    acquire: Sender<()>,
    release: Receiver<()>,
    changed: Event,
}

/// A place in a queue, which is given up when this is dropped.
pub(crate) struct Turn<'a> {
    mutex: &'a KeyedMutex,
    name: String,
    queue: Arc<Queue>,
    has_come: bool,
}

impl KeyedMutex {
    pub async fn lock(&self, name: String) -> Turn<'_> {
        let mut turn = self.join(name);
        turn.has_come = turn.queue.acquire.send(()).await.is_ok();
        turn
    }

    fn join(&self, name: String) -> Turn<'_> {
        let new = || {
            let (acquire, release) = async_channel::bounded(1);
            Queue { acquire, release, changed: Event::new() }
        };
        let mut queues = locked(&self.0);
        let (queue, members) = queues.entry(name.clone()).or_insert_with(|| (new().into(), 0));
        *members += 1;
        Turn { mutex: self, name, queue: queue.clone(), has_come: false }
    }

    /// Tells whoever has the turn that it is worth asking the storage again.
    pub fn notify(&self, name: &str) {
        if let Some((queue, _)) = locked(&self.0).get(name) {
            queue.changed.notify(usize::MAX);
        }
    }
}

impl Turn<'_> {
    /// Completes at the next [`KeyedMutex::notify`].
    pub fn notified(&self) -> EventListener {
        self.queue.changed.listen()
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if self.has_come {
            let _ = self.queue.release.try_recv();
        }
        let mut queues = locked(&self.mutex.0);
        match queues.get_mut(&self.name) {
            Some((_, members @ 2..)) => *members -= 1,
            _ => drop(queues.remove(&self.name)),
        }
    }
}
