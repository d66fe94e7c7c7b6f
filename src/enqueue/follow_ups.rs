//! The calls that a running task has made through its context. They are stored by the commit that
//! completes the task, or that records its step or its checkpoint. That commit must not fail over a unique key, so it takes none.

use std::collections::HashMap;
use std::ops::Range;

use huey_storage::Time;

use crate::enqueue::plan::{Message, OrderedSize, Plan, Receipt};
use crate::format::envelope::Sealer;
use crate::format::header::Header;
use crate::format::outline::Outline;
use crate::task::config::Config;
use crate::types::error::Result;
use crate::types::event::Event;

/// The commit that completes a task stores at most this many outlines.
const MAX_OUTLINES: usize = 500;

#[derive(Default)]
pub(crate) struct FollowUps {
    plan: Plan,
    /// The positions of the unique tasks in the plan, by key.
    unique: HashMap<String, usize>,
    ordered: OrderedSize,
    /// Whether the steps that wait for the task also wait for some of these calls.
    pub has_steps: bool,
}

/// A call that a running task makes.
pub(crate) struct FollowUp<'a> {
    pub plan: Plan,
    /// The running task's header, unless it is a batch, whose items may be of different workflows.
    pub parent: Option<&'a Header>,
    /// Whether the steps that wait for the running task are to wait for this call too.
    pub is_step: bool,
}

impl FollowUp<'_> {
    fn into_plan(self, sealer: &Sealer) -> Result<Plan> {
        let place = "as a follow-up";
        self.plan.refuse_unique_with_order(place)?;
        let attach = |mut plan: Plan| {
            if let Some(parent) = self.parent {
                plan.join_workflow_of(parent);
            }
            if let Some(parent) = self.parent.filter(|_| self.is_step) {
                plan.hold_up_dependents_of(parent)?;
            }
            Ok(plan)
        };
        let plan = attach(self.plan)?;
        if plan.has_chosen_ids() { attach(plan.into_carrier(sealer, place)?) } else { Ok(plan) }
    }
}

impl FollowUps {
    /// Adds a call, unless it is a duplicate of an earlier one.
    pub fn add(&mut self, sealer: &Sealer, now: Time, call: FollowUp<'_>) -> Result<Receipt> {
        let is_step = call.is_step;
        let mut call = call.into_plan(sealer)?;
        self.has_steps |= is_step;
        // A step must be stored even if it is a duplicate, because later steps wait for it.
        call.unique.take_if(|_| is_step);
        let OrderedSize { tasks, links } = call.ordered_size();
        self.ordered =
            OrderedSize { tasks: self.ordered.tasks + tasks, links: self.ordered.links + links }
                .check()?;
        let receipt = call.receipt();
        let messages = &mut self.plan.messages;
        if let Some((key, options)) = call.unique {
            let position = *self.unique.entry(key.digest).or_insert(messages.len());
            if let Some(first) = messages.get_mut(position) {
                first.absorb(call.messages.swap_remove(call.main), &options, now);
                return Ok(Receipt { id: first.task.id.as_str().into(), is_duplicate: true });
            }
        }
        self.append_plan(call.messages, call.outlines);
        Ok(receipt)
    }

    /// Adds the calls of `other`. Consumers merge any duplicates between the two.
    pub fn append(&mut self, other: Self) {
        let start = self.plan.messages.len();
        self.unique.extend(other.unique.into_iter().map(|(key, at)| (key + "+", start + at)));
        self.append_plan(other.plan.messages, other.plan.outlines);
    }

    fn append_plan(&mut self, messages: Vec<Message>, outlines: Vec<(Range<usize>, Outline)>) {
        let start = self.plan.messages.len();
        let moved =
            |(steps, outline): (Range<usize>, _)| (start + steps.start..start + steps.end, outline);
        self.plan.outlines.extend(outlines.into_iter().map(moved));
        self.plan.messages.extend(messages);
    }

    pub fn messages(&self) -> &[Message] {
        &self.plan.messages
    }

    /// Like [`finish`](Self::finish), and `None` if there are no calls.
    pub fn into_tasks(self, config: &Config) -> Option<(Plan, Vec<Event>)> {
        (!self.messages().is_empty()).then(|| self.finish(config))
    }

    /// Returns the plan to store, and the events that listeners get afterwards.
    pub fn finish(mut self, config: &Config) -> (Plan, Vec<Event>) {
        let events = self.plan.events(config);
        for position in self.unique.into_values() {
            self.plan.messages[position].ask_for_key_later();
        }
        if self.plan.outlines.len() > MAX_OUTLINES {
            self.plan.defer_outlines();
        }
        (self.plan, events)
    }
}
