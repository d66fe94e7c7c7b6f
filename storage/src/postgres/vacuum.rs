//! Vacuuming between the rounds of autovacuum. Those are a minute apart, and in a minute a busy
//! queue leaves a million dead rows at its head, which every claim has to step over.

use std::sync::Mutex;
use std::thread::{self, JoinHandle};
use std::time::Instant;

use super::connect::connect;
use super::database::Database;
use crate::Result;
use crate::mutex::locked;

/// The pause after a vacuum, as a multiple of the time that it took. While an old transaction keeps
/// the dead rows visible, a vacuum frees nothing, and without a pause the next would start at once.
const PAUSE_FACTOR: u32 = 3;

/// The thread of the last vacuum. It stays alive through the pause, which keeps the next vacuum
/// from starting.
#[derive(Default)]
pub(super) struct Vacuum(Mutex<Option<JoinHandle<()>>>);

impl Vacuum {
    /// Starts a vacuum in the background if any table needs one. The vacuum has its own connection
    /// and no timeout.
    pub fn start_if_needed(&self, database: &Database) -> Result<()> {
        let mut last = locked(&self.0);
        if last.as_ref().is_some_and(|thread| !thread.is_finished()) {
            return Ok(());
        }
        let tables: Option<String> = database.call_one("bloated", Vec::new())?.try_get(0)?;
        let Some(tables) = tables else { return Ok(()) };
        let address = database.address.clone();
        let started = Instant::now();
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
            thread::sleep(started.elapsed() * PAUSE_FACTOR);
        })?);
        Ok(())
    }
}
