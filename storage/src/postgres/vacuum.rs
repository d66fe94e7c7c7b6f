//! Vacuuming between the rounds of autovacuum. Those are a minute apart, and in a minute a busy
//! queue leaves a million dead rows at its head, which every claim has to step over.

use std::sync::Mutex;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use super::connect::connect;
use super::database::Database;
use crate::Result;
use crate::watch::locked;

/// The rest after a vacuum, as a multiple of its length. While an old transaction keeps the dead
/// rows, a vacuum gains nothing and is wanted again at once.
const REST: u32 = 3;

/// The thread of the last vacuum, which lives on through the rest after it.
#[derive(Default)]
pub(super) struct Vacuum(Mutex<Option<JoinHandle<()>>>);

impl Vacuum {
    /// Starts one if any table needs it. It has its own connection, and no timeout.
    pub fn consider(&self, database: &Database) -> Result<()> {
        let mut last = locked(&self.0);
        if last.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return Ok(());
        }
        let tables: Option<String> = database.call_one("bloated", Vec::new())?.try_get(0)?;
        let Some(tables) = tables else { return Ok(()) };
        let (address, started) = (database.address.clone(), Instant::now());
        // Truncating would lock the table, and the space is soon needed again.
        let sql = format!("VACUUM (SKIP_LOCKED, TRUNCATE off) {tables}");
        *last = Some(thread::Builder::new().name("huey-vacuum".into()).spawn(move || {
            let done = connect(&address).and_then(|mut session| {
                session.set_timeout(None);
                session.execute(&sql)
            });
            if let Err(error) = done {
                tracing::debug!(%error, "cannot vacuum");
            }
            thread::sleep(started.elapsed() * REST);
        })?);
        Ok(())
    }
}
