//! Damages one value or message in a storage that is in use. The fuzzer's bytes describe an edit, because the values
//! hold ids that differ from run to run.

use huey::Huey;
use huey::internal::Core;
use huey::storage::{State, Txn};

use crate::workload;

/// The bytes choose a value, a position in it and how much to cut there. The rest of them are inserted. Returns whether
/// the work then went on without an error.
pub fn stored_value(bytes: &[u8]) -> bool {
    let Some((&[which, high, low, cut], inserted)) = bytes.split_first_chunk() else {
        return false;
    };
    let kit = workload::start().expect("the workload is valid");
    let position = usize::from(u16::from_be_bytes([high, low]));
    let edit = |value: &[u8]| edit(value, position % (value.len() + 1), cut.into(), inserted);
    let mut edits = all_edits(kit.huey(), edit);
    let edit = edits.swap_remove(usize::from(which) % edits.len());
    kit.huey().client().apply(edit).expect("the storage is in memory");
    workload::finish(&kit)
}

/// For each value and message, the transaction that stores it as `edit` has changed it.
fn all_edits(huey: &Huey, edit: impl Fn(&[u8]) -> Vec<u8>) -> Vec<Txn> {
    let storage = huey.client().storage();
    let values = storage.scan("", "", 1000).unwrap().into_iter();
    let mut edits =
        Vec::from_iter(values.map(|(key, value)| Txn::new().put(key, edit(&value), None)));
    for state in State::ALL {
        for (place, _) in storage.counts(state).unwrap() {
            let tasks = storage.list(state, &place, None, 100).unwrap().into_iter();
            edits.extend(
                tasks.map(|it| Txn::new().rewrite(&it.task.id, it.token, edit(&it.task.body))),
            );
        }
    }
    edits
}

/// An edit inside a part of an envelope also corrects that part's length. Otherwise few edits would reach the readers
/// of the parts.
fn edit(value: &[u8], position: usize, cut: usize, inserted: &[u8]) -> Vec<u8> {
    const ENVELOPE_HEAD_BYTES: usize = 3;
    let mut at = ENVELOPE_HEAD_BYTES;
    while value.starts_with(b"H")
        && let Some((length, rest)) = value.get(at..).and_then(<[u8]>::split_first_chunk)
        && let Some((part, after)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        let start = at + length.len();
        if (start..start + part.len()).contains(&position) {
            let part = edit(part, position - start, cut, inserted);
            return [&value[..at], &(part.len() as u32).to_be_bytes(), &part, after].concat();
        }
        at = start + part.len();
    }
    [&value[..position], inserted, &value[value.len().min(position + cut)..]].concat()
}
