//! Stores the progress that running tasks report. Reporting never waits: a thread writes the latest
//! report of each task, at most ten times a second.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use huey_storage::Txn;

use crate::client::Client;
use crate::util::sync::locked;

const WRITE_INTERVAL: Duration = Duration::from_millis(100);

pub(crate) struct ProgressWriter {
    client: Arc<Client>,
    /// The reports that have not been written, by task. This is `None` while no thread is writing.
    unwritten: Mutex<Option<HashMap<String, Txn>>>,
}

impl ProgressWriter {
    pub fn new(client: Arc<Client>) -> Arc<Self> {
        Arc::new(Self { client, unwritten: Mutex::default() })
    }

    /// Queues the transaction that stores a task's report, in place of any earlier one.
    pub fn send(self: &Arc<Self>, id: &str, report: Txn) {
        let mut unwritten = locked(&self.unwritten);
        if unwritten.is_none() {
            let writer = self.clone();
            let thread = std::thread::Builder::new().name("huey-progress".into());
            if let Err(error) = thread.spawn(move || writer.run()) {
                return tracing::warn!(%error, "cannot report progress");
            }
        }
        unwritten.get_or_insert_default().insert(id.into(), report);
    }

    /// Ends when an interval has brought no report.
    fn run(&self) {
        loop {
            let mut unwritten = locked(&self.unwritten);
            let Some(reports) = unwritten.take().filter(|reports| !reports.is_empty()) else {
                return;
            };
            *unwritten = Some(HashMap::new());
            drop(unwritten);
            if let Err(error) = self.client.apply_all(reports.into_values()) {
                tracing::warn!(%error, "cannot report progress");
            }
            std::thread::sleep(WRITE_INTERVAL);
        }
    }
}
