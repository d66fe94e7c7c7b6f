//! The settings of an instance that decide what is stored. A `Config` does no I/O.

use crate::format::envelope::Sealer;
use crate::task::listeners::Listeners;
use crate::task::registry::{Registry, Signature};
use crate::types::options::Options;

#[derive(Default)]
pub(crate) struct Config {
    pub name: String,
    pub sealer: Sealer,
    pub registry: Registry,
    /// The options that apply where neither a call nor its task sets them.
    pub defaults: Options,
    pub listeners: Listeners,
    pub keeps_statistics: bool,
}

impl Config {
    /// The options in force for a call: its own, then its task's, then the instance's defaults.
    pub fn options(&self, task: Option<&Signature>, call: &Options) -> Options {
        let of_task = task.map(|task| (task.options)()).unwrap_or_default();
        call.or(&of_task).or(&self.defaults)
    }

    /// The options in force for a call that sets none of its own.
    pub fn task_options(&self, task: &Signature) -> Options {
        self.options(Some(task), &Options::new())
    }
}
