//! Pausing a queue. A pause is a notice, and consumers do not claim from a queue that has one.

use huey_storage::{Capacity, Time, Txn};

use crate::client::Client;
use crate::flow::notices::{Notice, Subject};
use crate::format::keys;
use crate::types::error::Result;
use crate::types::names::check_queue;

pub(crate) fn pause(client: &Client, queue: &str) -> Result<()> {
    check_queue(queue)?;
    client.apply(Subject::Queue.post(queue, Notice::permanent(0), Time::ZERO))?;
    Ok(())
}

/// Returns whether the queue was paused.
pub(crate) fn resume(client: &Client, queue: &str) -> Result<bool> {
    check_queue(queue)?;
    let was_paused = Subject::Queue.remove(client, queue)?;
    // A change to any line wakes the idle consumers, which then see the queue's tasks.
    client.apply(Txn::new().resize(keys::GROUPS, Capacity::Gate))?;
    client.run_if_immediate();
    Ok(was_paused)
}

pub(crate) fn paused_queues(client: &Client) -> Result<Vec<String>> {
    Subject::Queue.names(client)
}
