//! Broadcasts. Each live consumer gets a copy of the task, in a subqueue that only it claims from.

use std::time::Duration;

use huey_storage::{Claim, Place, State, Task, Token, Txn};

use crate::client::Client;
use crate::format::header::Header;
use crate::format::subqueue::Subqueue;
use crate::format::{canonical, keys, message};
use crate::store::Store;
use crate::types::error::Result;
use crate::types::options::Options;

/// A copy's id is this much of the original's, and then a digest of the consumer's name.
const MAX_ID_PREFIX: usize = 160;

/// One transaction for each consumer that runs tasks, which pushes that consumer's copy.
pub(crate) fn copies(
    store: &Store,
    task: &Task,
    header: &Header,
    arguments: &[u8],
) -> Result<Vec<Txn>> {
    let Header { created, options, expires_at, headers, origin, tick, original, .. } =
        header.clone();
    let no_record = Options::new().keep(Duration::ZERO).keep_failed(Duration::ZERO).unique(false);
    let options = no_record.or(&options).into();
    let header = Header {
        created,
        options,
        expires_at,
        headers,
        origin,
        tick,
        original,
        ..Header::default()
    };
    let id_prefix = &task.id[..task.id.floor_char_boundary(MAX_ID_PREFIX)];

    let mut pushes = Vec::new();
    for (consumer, _) in store.live_consumers()?.iter().filter(|(_, info)| info.workers > 0) {
        let copy = Task {
            id: format!("{id_prefix}.{}", canonical::digest([consumer.as_str()])),
            name: task.name.clone(),
            queue: Subqueue::name_for_broadcasts(Subqueue::parse(&task.queue).queue, consumer),
            group: task.group.clone(),
            priority: task.priority,
            body: Vec::new(),
        };
        let copy = message::seal(&store.config.sealer, &copy, &header, arguments);
        pushes.push(Txn::new().push(copy, Place::Now));
    }
    Ok(pushes)
}

/// Deletes the copies for consumers that have no lease, provided that `is_gone` then agrees.
pub(crate) fn delete_orphans(client: &Client, is_gone: impl Fn(&str) -> bool) -> Result<()> {
    // A claim for no tasks lists the queues that have any, without the cost of counting them.
    let nothing = Claim { lease: "", token: Token::fresh(), queues: &[], max: 0, max_bytes: 0 };
    for subqueue in client.read(|storage| storage.claim(&nothing))?.waiting {
        let Some(consumer) = Subqueue::parse(&subqueue).recipient() else { continue };
        while client.value(&[keys::LEASES, consumer].concat())?.is_none() && is_gone(consumer) {
            let copies =
                client.read(|storage| storage.list(State::Ready, &subqueue, None, Claim::MAX))?;
            if copies.is_empty() {
                break;
            }
            client.apply_all(
                copies.iter().map(|copy| Txn::new().remove(&copy.task.id, copy.token)),
            )?;
        }
    }
    Ok(())
}
