//! Work that other operations leave for later. Any number of consumers may do it at once.

use crate::admin::revoke;
use crate::enqueue::stage;
use crate::flow::group;
use crate::flow::notices::NoticeCache;
use crate::lifecycle::{counted, inputs};
use crate::store::Store;
use crate::types::error::Result;

const SWEEP_SIZE: usize = 1000;

pub(crate) fn clean_up(store: &Store, notices: &NoticeCache) -> Result<()> {
    counted::open_all_complete(&store.client)?;
    inputs::delete_discarded(&store.client)?;
    stage::take_over_abandoned(&store.client)?;
    let notices = notices.refresh(&store.client)?;
    revoke::resolve_revoked_claims(store, &notices)?;
    group::withdraw_ended_holds(&store.client, &notices)?;
    if let Some(results) = &store.results {
        while results.read(|storage| storage.sweep(SWEEP_SIZE))? >= SWEEP_SIZE {}
    }
    Ok(())
}
