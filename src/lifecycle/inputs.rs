//! How outcomes pass between the steps of a workflow.
//!
//! A step waits on a gate, on which each step that it depends on holds a permit. A step that finishes
//! writes its outcome as an *input* of each dependent, and releases its permits. So a dependent is
//! claimed only once, after all its inputs are there. `admission::inputs` then reads them.
//! A step that waits for very many others has a [counted](super::counted) gate instead.

use huey_storage::Txn;

use crate::client::Client;
use crate::format::envelope::Sealer;
use crate::format::gate::{Dependencies, Gate, MAX_DELETED_AT_ONCE};
use crate::format::header::Membership;
use crate::format::history_key::Part;
use crate::format::input::Input;
use crate::format::keys;
use crate::format::lazy_header::Member;
use crate::format::workflow::{Counter, Kept};
use crate::lifecycle::completion::MemberResult;
use crate::lifecycle::facts::Facts;
use crate::task::loaded::LoadedTask;
use crate::types::error::Result;
use crate::types::failure::Failure;

/// A larger result is stored only once, however many steps take it.
pub(super) const MAX_COPIED_BYTES: usize = 1 << 10;
const PAGE_SIZE: usize = 1000;
/// A larger result gains nothing from sharing an input with others.
const MAX_SHARED_BYTES: usize = 4 << 10;

/// The result of a member of a large chord, if it can share an input with those of other members.
pub(super) fn to_share(
    facts: Facts<'_>,
    task: &LoadedTask,
    outcome: Result<&[u8], &Failure>,
) -> Option<MemberResult> {
    let Member { gate, index, ignores_result } = task.header.member()?;
    let result = outcome.ok().map(|result| if ignores_result { &[] } else { result })?;
    let finished = facts.now;
    let is_plain = task.header.membership().is_none_or(Membership::is_plain);
    (is_plain && result.len() <= MAX_SHARED_BYTES).then(|| MemberResult {
        gate,
        index,
        finished,
        result: result.into(),
        workflow: task.header.workflow(),
    })
}

/// Gives a task's outcome to its caller and to the steps that depend on it, and stops holding them up.
/// `has_added` says that they now wait for tasks which it has added.
pub(super) fn pass_on(
    facts: Facts<'_>,
    task: &LoadedTask,
    outcome: Result<&[u8], &Failure>,
    has_added: bool,
) -> Txn {
    let (sealer, header) = (&facts.config.sealer, &task.header);
    let (from, failure) = (task.id().into(), outcome.err().cloned());
    let mut input = Input { from, finished: facts.now, failure, result_at: None, has_added };
    let mut txn = header.release_gates();
    let mut result = outcome.unwrap_or_default();
    if let Some(caller) = &header.caller {
        let delivery = input.put(sealer, caller.key(Part::Outcome, task.id()), result);
        txn = txn.and(delivery).and(caller.wake(facts.now));
    }
    let mut result_at = None;
    let readers = header.dependents.iter().filter(|dependent| !dependent.ignores_result).count();
    if let Some(workflow) =
        header.workflow().filter(|_| readers > 1 && result.len() > MAX_COPIED_BYTES)
    {
        let key = Input::key_of_result(task.id(), header.created);
        txn = txn.and(workflow.keep_one(&key, header.created)).and(input.put(
            sealer,
            key.clone(),
            result,
        ));
        (result, result_at) = (&[], Some(key));
    }
    for dependent in &header.dependents {
        let gate = header.gate_of(dependent);
        let key = dependent.input(&gate);
        if dependent.added.is_some() {
            let Some(workflow) = header.workflow().filter(|_| outcome.is_err()) else {
                txn = txn.delete(key);
                continue;
            };
            txn = txn.and(workflow.keep_one(&key, gate.created()));
        }
        input.result_at = result_at.clone().filter(|_| !dependent.ignores_result);
        txn = txn.and(input.put(sealer, key, if dependent.ignores_result { &[] } else { result }));
    }
    txn
}

/// Gives the result of member `id` to its counted gate, without sharing an input with others.
pub(super) fn pass_on_alone(sealer: &Sealer, id: &str, member: MemberResult) -> Txn {
    let MemberResult { gate, index, finished, result, workflow } = member;
    let input = Input { from: id.into(), finished, ..Input::default() };
    let counted = workflow.map(|workflow| workflow.count(Counter::Completed, 1));
    gate.count_down(1)
        .and(input.put(sealer, gate.input(index), &result))
        .and(counted.unwrap_or_default())
}

/// Deletes a task's own inputs. If there are many, or some have yet to arrive, it only marks them
/// for [`delete_discarded`]. Those that other steps or a retry may need are left to the cleaner.
pub(super) fn discard(task: &LoadedTask, may_run_again: bool) -> Txn {
    let header = &task.header;
    let Some(dependencies @ Dependencies { count, read, is_counted, .. }) = header.dependencies
    else {
        return Txn::new();
    };
    let gate = header.own_gate(task.id());
    let are_few = count <= MAX_DELETED_AT_ONCE && !is_counted;
    let are_needed = header.shared_gate.is_some() || may_run_again && dependencies.needs_inputs();
    match header.workflow().filter(|_| are_needed) {
        Some(_) if header.shared_gate.as_ref().is_some_and(|first| first != task.id()) => {
            Txn::new()
        }
        Some(workflow) => workflow.keep(
            &gate.0,
            if are_few { Kept::Numbered(count) } else { Kept::All },
            header.created,
        ),
        None if read && are_few => {
            (0..count).fold(Txn::new(), |txn, index| txn.delete(gate.input(index)))
        }
        None => gate.discard_inputs(),
    }
}

/// Deletes the inputs that have been marked. A mark stays until no more inputs can arrive.
pub(crate) fn delete_discarded(client: &Client) -> Result<()> {
    for (gate, _) in client.scan_all(keys::DISCARDED_INPUTS)? {
        let gate = Gate(gate);
        let have_all_arrived = client.holders(&gate.line())?.is_empty();
        while let page @ [_, ..] =
            &client.read(|storage| storage.scan(&gate.input(""), "", PAGE_SIZE))?[..]
        {
            client.apply(page.iter().fold(Txn::new(), |txn, (key, _)| txn.delete(key)))?;
        }
        if have_all_arrived {
            client.apply(Txn::new().delete([keys::DISCARDED_INPUTS, &gate.0].concat()))?;
        }
    }
    Ok(())
}
