//! `Huey`'s methods that revoke, retry and delete many tasks.

use crate::admin::bulk::Action;
use crate::admin::query::Query;
use crate::admin::revoke::Revocation;
use crate::admin::{bulk, revoke};
use crate::api::types::Huey;
use crate::types::error::Result;

impl Huey {
    /// Revokes the tasks called `name`, such as `add::DEF.name()`. Each finishes as revoked when a
    /// consumer claims it. Running tasks are asked to stop, unless only the next task is revoked.
    ///
    /// ```
    /// # #[huey::task] fn send() {}
    /// # let huey = huey::Huey::builder("my-app").storage("memory://").build()?;
    /// huey.revoke(send::DEF.name(), huey::Revocation::UntilRestored)?;
    /// assert!(huey.restore(send::DEF.name())?);
    /// # Ok::<(), huey::Error>(())
    /// ```
    #[doc(alias = "cancel")]
    pub fn revoke(&self, name: &str, how_long: Revocation) -> Result<()> {
        revoke::revoke_name(&self.store, name, how_long)
    }

    /// Lets the tasks called `name` run again, and says whether they were revoked.
    pub fn restore(&self, name: &str) -> Result<bool> {
        revoke::restore_name(&self.store, name)
    }

    /// Whether the tasks called `name` are revoked.
    pub fn is_revoked(&self, name: &str) -> Result<bool> {
        revoke::is_name_revoked(&self.store, name)
    }

    /// The names whose tasks are revoked, in order.
    pub fn revoked_tasks(&self) -> Result<Vec<String>> {
        revoke::revoked_names(&self.store.client)
    }

    /// Revokes every unfinished task that `query` matches, on all its pages, and returns how many.
    pub fn revoke_all(&self, query: &Query) -> Result<usize> {
        bulk::apply_to_all(&self.store, Action::Revoke, query)
    }

    /// [Retries](crate::Handle::retry) every task that `query` matches, on all its pages, and
    /// returns how many. A step that failed because an earlier step failed is resumed together with
    /// that earlier step. A task that another has [called](crate::Context::call) is left out, because its caller makes
    /// the call again when it is retried.
    pub fn retry_all(&self, query: &Query) -> Result<usize> {
        bulk::apply_to_all(&self.store, Action::Retry, query)
    }

    /// Deletes every task or record that `query` matches, on all its pages, and returns how many.
    /// Steps that wait for a deleted task are cancelled. Running tasks are never deleted.
    #[doc(alias = "delete")]
    pub fn purge(&self, query: &Query) -> Result<usize> {
        bulk::apply_to_all(&self.store, Action::Purge, query)
    }

    /// Deletes every task that is not running and every record, and returns how many. Finished workflows go too.
    /// Schedule entries, values and the totals in [`stats`](Self::stats) stay.
    pub fn flush(&self) -> Result<usize> {
        bulk::flush(&self.store)
    }
}
