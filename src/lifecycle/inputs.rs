//! How outcomes pass between the steps of a workflow.
//!
//! A step waits on a gate, on which each step that it depends on holds a permit. A step that finishes
//! writes its outcome as an *input* of each dependent, and releases its permits. So a dependent is
//! claimed only once, after all its inputs are there. `admission::inputs` then reads them.
//! A step that waits for very many others has a [counted](super::counted) gate instead.

use huey_storage::Txn;

use crate::client::Client;
use crate::format::envelope::Sealer;
use crate::format::input::Input;
use crate::format::keys;
use crate::format::lazy_header::Member;
use crate::format::message::{Dependencies, Gate};
use crate::lifecycle::completion::MemberResult;
use crate::lifecycle::facts::Facts;
use crate::task::loaded::LoadedTask;
use crate::types::error::Result;
use crate::types::failure::Failure;

/// A step with more inputs than this has them deleted later, and not in the commit that ends it.
const MAX_DELETED_AT_ONCE: usize = 100;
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
    (result.len() <= MAX_SHARED_BYTES).then(|| MemberResult {
        gate,
        index,
        finished,
        result: result.into(),
    })
}

/// Gives a task's outcome to the steps that depend on it, and stops holding them up.
pub(super) fn pass_on(
    facts: Facts<'_>,
    task: &LoadedTask,
    outcome: Result<&[u8], &Failure>,
) -> Txn {
    let mut txn = task.header.release_gates();
    for dependent in &task.header.dependents {
        let input =
            Input { from: task.id().into(), finished: facts.now, failure: outcome.err().cloned() };
        let gate = task.header.gate(&dependent.to);
        let result = outcome.ok().filter(|_| !dependent.ignores_result).unwrap_or_default();
        let (key, value) = input.seal(&facts.config.sealer, &gate, dependent.index, result);
        txn = txn.put(key, value, None);
    }
    txn
}

/// Gives the result of member `id` to its counted gate, without sharing an input with others.
pub(super) fn pass_on_alone(sealer: &Sealer, id: &str, member: MemberResult) -> Txn {
    let MemberResult { gate, index, finished, result } = member;
    let input = Input { from: id.into(), finished, failure: None };
    let (key, value) = input.seal(sealer, &gate, index, &result);
    gate.count_down(1).put(key, value, None)
}

/// Deletes a task's own inputs. If there are many, or some have yet to arrive, it only marks them
/// for [`delete_discarded`].
pub(super) fn discard(task: &LoadedTask) -> Txn {
    let Some(Dependencies { count, read, .. }) = task.header.dependencies else {
        return Txn::new();
    };
    let gate = task.header.gate(task.id());
    if read && count <= MAX_DELETED_AT_ONCE {
        (0..count).fold(Txn::new(), |txn, index| txn.delete(gate.input(index)))
    } else {
        Txn::new().put([keys::DISCARDED_INPUTS, &gate.0].concat(), "", None)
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
