//! The tasks that this consumer is running. A task whose claim was lost can be claimed again while
//! its first run goes on, so a run is known by its id together with its claim's token.

use std::collections::HashMap;
use std::sync::Mutex;

use huey::internal::locked;
use huey::storage::{Time, Token};

pub(crate) type Run = (String, Token);

/// When each run started.
#[derive(Default)]
pub(crate) struct RunningTasks(Mutex<HashMap<Run, Time>>);

impl RunningTasks {
    pub fn insert(&self, id: &str, token: Token) {
        let run = (id.into(), token);
        locked(&self.0).insert(run, Time::now());
    }

    pub fn remove(&self, id: &str, token: Token) {
        let run = (id.into(), token);
        locked(&self.0).remove(&run);
    }

    pub fn contains(&self, id: &str, token: Token) -> bool {
        locked(&self.0).contains_key(&(id.into(), token))
    }

    pub fn longest_first(&self) -> Vec<(Run, Time)> {
        let mut runs: Vec<_> = locked(&self.0).clone().into_iter().collect();
        runs.sort_by_key(|(_, started)| *started);
        runs
    }
}
