//! The calls that a running task has made through its context. They are stored by the commit that
//! completes the task. That commit must not fail over a unique key, so it takes none.

use std::collections::HashMap;

use huey_storage::Time;

use crate::enqueue::plan::{Message, Plan, Receipt};
use crate::task::config::Config;
use crate::types::event::Event;

#[derive(Default)]
pub(crate) struct FollowUps {
    plan: Plan,
    /// The positions of the unique tasks in the plan, by key.
    unique: HashMap<String, usize>,
}

impl FollowUps {
    /// Adds a call, unless it is a duplicate of an earlier one.
    pub fn add(&mut self, now: Time, mut call: Plan) -> Receipt {
        let receipt = call.receipt();
        let messages = &mut self.plan.messages;
        if let Some((key, options)) = call.unique {
            let position = *self.unique.entry(key.digest).or_insert(messages.len());
            if let Some(first) = messages.get_mut(position) {
                first.absorb(call.messages.swap_remove(call.main), &options, now);
                return Receipt { id: first.task.id.as_str().into(), is_duplicate: true };
            }
        }
        messages.append(&mut call.messages);
        receipt
    }

    pub fn messages(&self) -> &[Message] {
        &self.plan.messages
    }

    /// Returns the plan to store, and the events that listeners get afterwards.
    pub fn finish(mut self, config: &Config) -> (Plan, Vec<Event>) {
        let events = self.plan.events(config);
        for position in self.unique.into_values() {
            self.plan.messages[position].ask_for_key_later();
        }
        (self.plan, events)
    }
}
