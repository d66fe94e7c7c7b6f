//! How outcomes pass between the steps of a workflow.
//!
//! A step waits on a gate, on which each step that it depends on holds a permit. A step that finishes
//! writes its outcome as an *input* of each dependent, and releases its permits. So a dependent is
//! claimed only once, after all its inputs are there. `admission::inputs` then reads them.

use huey_storage::{Time, Txn};
use serde::{Deserialize, Serialize};

use crate::client::Client;
use crate::format::envelope::Sealer;
use crate::format::json::to_json;
use crate::format::keys;
use crate::format::message::{Dependencies, Gate};
use crate::lifecycle::facts::Facts;
use crate::task::loaded::LoadedTask;
use crate::types::error::Result;
use crate::types::failure::Failure;

/// A step with more inputs than this has them deleted later, and not in the commit that ends it.
const MAX_DELETED_AT_ONCE: usize = 100;
const PAGE_SIZE: usize = 1000;

/// What an input says beside the result.
#[derive(Serialize, Deserialize)]
pub(super) struct Input {
    /// The id of the step that wrote it.
    pub from: String,
    pub finished: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

impl Input {
    /// An input and its encoded result, unless the value is damaged or not signed.
    pub fn open(sealer: &Sealer, key: &str, sealed: &[u8]) -> Option<(Self, Vec<u8>)> {
        let [input, result] = sealer.open(&[b"input", key.as_bytes()], sealed).ok()?;
        Some((serde_json::from_slice(input.of(sealed)).ok()?, result.of(sealed).to_vec()))
    }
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
        let result = outcome.ok().filter(|_| !dependent.ignores_result).unwrap_or_default();
        let key = task.header.gate(&dependent.to).input(dependent.index);
        let sealed =
            facts.config.sealer.seal(&[b"input", key.as_bytes()], &[&to_json(&input), result]);
        txn = txn.put(key, sealed, None);
    }
    txn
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
