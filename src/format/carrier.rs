//! A *carrier* is a task that holds a call with a chosen id, until that id can be checked.
//!
//! The application's own transaction must not lock a key, and the commit that completes a task must not be
//! refused over one. Both therefore store such a call as a carrier, which has a new id. The consumer that claims
//! it, or whoever first asks for the chosen id, replaces it with the call.

use huey_storage::{Stored, Txn};

use crate::format::header::Header;
use crate::format::{keys, packed};

/// The line through which the carriers of the call with this id are found.
pub(crate) fn line(id: &str) -> String {
    [keys::CARRIERS, id].concat()
}

/// Returns the transaction that replaces a carrier with its call, and the one that only removes it. The first
/// is refused if a chosen id is in use. Returns `None` for any other task.
pub(crate) fn unpack(stored: &Stored, header: &Header, arguments: &[u8]) -> Option<[Txn; 2]> {
    header.carries.as_ref()?;
    let id = &stored.task.id;
    let call: Txn = packed::unpack(arguments).ok()?;
    let remove = Txn::new().remove(id, stored.token);
    let mut free = header.release_gates();
    if let Some(workflow) = header.workflow() {
        free = free.and(workflow.forget_added(id));
    }
    // A resume has marked these inputs as still to come.
    for dependent in &header.dependents {
        free = free.delete(dependent.input(&header.gate_of(dependent)));
    }
    Some([remove.clone().and(call).and(free.clone()), remove.and(free)])
}
