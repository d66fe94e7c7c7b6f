//! Keeps permits alive for as long as this process wants them. Such a permit has a short time to
//! live, so it is freed soon after its process dies.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use huey_storage::Txn;

use crate::client::connection::Connection;
use crate::util::sync::locked;

/// How long a permit outlives its process.
const TIME_TO_LIVE: Duration = Duration::from_secs(10);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Renewals {
    connection: Arc<Connection>,
    /// The permits by holder. This is `None` while no thread is renewing them.
    permits: Mutex<Option<HashMap<String, Permit>>>,
}

struct Permit {
    line: String,
    taken: Instant,
    max_age: Duration,
}

impl Renewals {
    pub fn new(connection: Arc<Connection>) -> Arc<Self> {
        Arc::new(Self { connection, permits: Mutex::default() })
    }

    /// The time to live to give a permit that must end within `time_left`.
    pub fn time_to_live(&self, time_left: Duration) -> Duration {
        TIME_TO_LIVE.min(time_left)
    }

    /// Renews a permit that has just been taken, until it is `max_age` old.
    pub fn start(
        self: &Arc<Self>,
        line: String,
        holder: &str,
        max_age: Duration,
    ) -> std::io::Result<()> {
        let mut permits = locked(&self.permits);
        if permits.is_none() {
            let renewals = self.clone();
            std::thread::Builder::new().name("huey-locks".into()).spawn(move || renewals.run())?;
        }
        let permit = Permit { line, taken: Instant::now(), max_age };
        permits.get_or_insert_default().insert(holder.into(), permit);
        Ok(())
    }

    pub fn stop(&self, holder: &str) {
        if let Some(permits) = &mut *locked(&self.permits) {
            permits.remove(holder);
        }
    }

    fn run(&self) {
        huey_storage::prioritize_this_thread();
        loop {
            std::thread::sleep(RENEWAL_INTERVAL);
            let mut slot = locked(&self.permits);
            slot.take_if(|permits| permits.is_empty());
            let Some(permits) = &*slot else { return };
            let txns: Vec<_> =
                permits.iter().map(|(holder, permit)| self.renewal(holder, permit)).collect();
            drop(slot);
            if let Err(error) = self.connection.commit_all(&txns) {
                tracing::warn!(%error, "cannot renew locks");
            }
        }
    }

    /// The transaction that extends a permit. Its guard, with a capacity of 0, holds only while the
    /// permit is still live, so an expired permit is not taken again.
    fn renewal(&self, holder: &str, Permit { line, taken, max_age }: &Permit) -> Txn {
        let time_to_live = self.time_to_live(max_age.saturating_sub(taken.elapsed()));
        Txn::new().if_room(line, holder, 0).take(line, holder, Some(time_to_live))
    }
}
