//! What a plan stores about workflows beside their steps, and how a running step's calls join its workflow.

use std::collections::HashSet;

use huey_storage::Txn;

use crate::enqueue::plan::{Message, Plan, check_dependents, pushes};
use crate::format::envelope::Sealer;
use crate::format::gate::{AddedLink, Dependent, InputShape};
use crate::format::header::{Header, Membership};
use crate::format::workflow::{Added, Counter};
use crate::types::error::Result;

impl Plan {
    /// The transaction that stores the whole plan.
    pub fn store(&self, sealer: &Sealer) -> Txn {
        pushes(sealer, &self.messages).and(self.register())
    }

    /// Stores the outlines, and counts the tasks that join a running step's workflow.
    pub fn register(&self) -> Txn {
        let mut txn = Txn::new();
        for (steps, outline) in &self.outlines {
            let workflow = self.messages[steps.start].header.workflow();
            txn = txn.and(workflow.map(|workflow| outline.store(&workflow)).unwrap_or_default());
        }
        let added = || self.messages.iter().filter(|message| message.header.is_added());
        match added().next().and_then(|message| message.header.workflow()) {
            Some(workflow) => txn.and(workflow.count(Counter::Added, added().count() as i64)),
            None => txn,
        }
    }

    /// Moves each outline into its workflow's last step, for a commit that cannot store it. It is stored once
    /// that step or the first has finished.
    pub fn defer_outlines(&mut self) {
        for (steps, outline) in std::mem::take(&mut self.outlines) {
            let mut outline = Some(Box::new(outline));
            for (position, Message { task, header, .. }) in
                self.messages[steps].iter_mut().enumerate()
            {
                let Some(membership) = &mut header.membership else { continue };
                membership.outline = outline.take_if(|_| membership.id == task.id);
                membership.announces = position == 0 || membership.outline.is_some();
            }
        }
    }

    /// Makes the steps part of the workflow of the task that enqueues them, if that has one.
    pub fn join_workflow_of(&mut self, parent: &Header) {
        let Some((membership, workflow)) = parent.membership.as_ref().zip(parent.workflow()) else {
            return;
        };
        let depth = membership.added.map_or(1, |added| added.depth.saturating_add(1));
        self.outlines.clear();
        for (position, Message { header, .. }) in self.messages.iter_mut().enumerate() {
            header.membership = Some(Box::new(Membership {
                id: workflow.id.clone(),
                added: Some(Added { workflow_created: workflow.created, depth, position }),
                is_graph: header.membership.as_ref().is_some_and(|it| it.is_graph),
                ..Membership::default()
            }));
        }
    }

    /// Makes the steps that wait for `parent` wait for this call too: for its last step, and for every other
    /// that no step follows, apart from error handlers.
    pub fn hold_up_dependents_of(&mut self, parent: &Header) -> Result<()> {
        let is_handler = |step: &&Message| {
            step.header.dependencies.is_some_and(|it| it.shape == InputShape::Failure)
        };
        let handlers: HashSet<_> =
            self.messages.iter().filter(is_handler).map(|step| step.task.id.clone()).collect();
        for (position, Message { task, header, .. }) in self.messages.iter_mut().enumerate() {
            let is_followed = header.dependents.iter().any(|later| !handlers.contains(&later.to));
            if position != self.main && (is_followed || handlers.contains(&task.id)) {
                continue;
            }
            header.dependents.extend(parent.dependents.iter().map(|later| Dependent {
                to: later.to.clone(),
                index: later.index,
                ignores_result: true,
                is_counted: false,
                is_shared: later.is_shared,
                added: Some(
                    AddedLink { from: task.id.clone(), gate: parent.gate_of(later) }.into(),
                ),
            }));
            check_dependents(&task.name, header)?;
        }
        Ok(())
    }
}
