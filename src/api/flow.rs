//! `Huey`'s methods for locks, limits, resource groups and pauses.

use std::time::Duration;

use crate::api::types::Huey;
use crate::flow::limit::Limit;
use crate::flow::lock::Lock;
use crate::flow::{group, pause};
use crate::types::error::Result;
use crate::types::names::check_name;

impl Huey {
    /// The lock called `name`, which has 1 to 200 bytes.
    #[doc(alias = "mutex")]
    pub fn lock(&self, name: impl Into<String>) -> Lock {
        Lock::new(self.store.client.clone(), name.into())
    }

    /// The limits of the task called `name`, or those shared by the tasks whose
    /// [`limit`](crate::Options::limit) is `name`.
    #[doc(alias = "throttle")]
    pub fn limit(&self, name: &str) -> Limit {
        Limit::new(self.store.client.clone(), self.store.config.registry.current_name(name))
    }

    /// Makes every task of a resource group wait, including those that are enqueued later. The hold
    /// lasts for `time`, or with `None` until it is released. Running tasks go on.
    #[doc(alias = "pause_group")]
    pub fn hold_group(&self, group: &str, time: impl Into<Option<Duration>>) -> Result<()> {
        check_name("group name", group)?;
        self.store.client.apply(group::hold(group, time.into()))?;
        Ok(())
    }

    /// Ends every hold on a group, and says whether there was one.
    pub fn release_group(&self, group: &str) -> Result<bool> {
        check_name("group name", group)?;
        group::release(&self.store.client, group)
    }

    /// The groups that are held, in order.
    pub fn held_groups(&self) -> Result<Vec<String>> {
        group::held_groups(&self.store.client)
    }

    /// Stops consumers from taking tasks from a queue. Tasks can still be enqueued to it.
    pub fn pause(&self, queue: &str) -> Result<()> {
        pause::pause(&self.store.client, queue)
    }

    /// Undoes [`pause`](Self::pause), and says whether the queue was paused.
    pub fn resume(&self, queue: &str) -> Result<bool> {
        pause::resume(&self.store.client, queue)
    }

    /// The queues that are paused, in order.
    pub fn paused_queues(&self) -> Result<Vec<String>> {
        pause::paused_queues(&self.store.client)
    }
}
