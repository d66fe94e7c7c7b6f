//! Wake-ups from Postgres. One thread receives notifications with LISTEN. Another keeps this
//! process's subscriptions in the `listener` table alive, because a commit sends a notification
//! only for a topic that has a subscriber.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use tokio_postgres::types::Type;

use super::database::Database;
use crate::pool::LISTENER_PAUSE;
use crate::time::micros;
use crate::{News, Result};

/// How long a subscription lasts. It is renewed after half of that time.
const SUBSCRIPTION_TTL: Duration = Duration::from_secs(4);
/// A commit that was already running when a subscription began sends no notification. Watchers are
/// woken again after each of these pauses, so that they see such a commit before their next poll.
const EXTRA_WAKE_UP_PAUSES: [Duration; 3] =
    [Duration::ZERO, Duration::from_millis(5), Duration::from_millis(50)];

/// Starts both threads. Sending on the result says that there is a new watcher.
pub(super) fn start(database: &Arc<Database>) -> Sender<()> {
    let (sender, watchers) = bounded(1);
    let for_listener = Arc::downgrade(database);
    let for_subscriber = Arc::downgrade(database);
    let listen = move || {
        while let Err(error) = relay(&for_listener) {
            tracing::debug!(%error, "no wake-ups from Postgres");
            thread::sleep(LISTENER_PAUSE);
        }
    };
    let named = || thread::Builder::new().name("huey-listener".into());
    let subscribe = move || keep_subscribed(&for_subscriber, &watchers);
    let started = named().spawn(listen).and_then(|_| named().spawn(subscribe));
    if let Err(error) = started {
        tracing::warn!(%error, "no wake-ups from Postgres");
    }
    sender
}

/// Passes notifications to the notifier until the storage is dropped or the connection fails.
fn relay(database: &Weak<Database>) -> Result<()> {
    let Some(shared) = database.upgrade() else { return Ok(()) };
    let mut session = shared.connect()?;
    let notifier = shared.notifier.clone();
    if session.is_pooled {
        // LISTEN would stay on a session that other clients use. Watchers poll instead.
        return Ok(());
    }
    let channel = format!("SELECT {}.channel($1)", shared.address.schema);
    for row in session.query(&channel, &[(&shared.instance, Type::TEXT)])? {
        session.listen(row.try_get(0)?)?;
    }
    drop(shared);
    notifier.ring_all();
    while database.strong_count() > 0 {
        session.notification(LISTENER_PAUSE)?.inspect(|payload| notifier.ring(payload));
    }
    Ok(())
}

/// Renews the subscription to each topic that has watchers, until the storage is dropped.
fn keep_subscribed(database: &Weak<Database>, watchers: &Receiver<()>) {
    let mut work = Subscription { topic: News::WORK, renewed: None };
    let mut keys = Subscription { topic: News::ANY_KEY, renewed: None };
    while watchers.recv_timeout(SUBSCRIPTION_TTL / 4) != Err(RecvTimeoutError::Disconnected) {
        let Some(database) = database.upgrade().filter(|it| !it.is_pooled()) else { return };
        let watched = database.notifier.watched();
        if watched.work {
            work.renew_if_due(&database);
        }
        if watched.keys {
            keys.renew_if_due(&database);
        }
    }
}

/// This process's request that commits send notifications about one topic.
struct Subscription {
    topic: &'static str,
    renewed: Option<Instant>,
}

impl Subscription {
    fn renew_if_due(&mut self, database: &Database) {
        let age = self.renewed.map_or(SUBSCRIPTION_TTL, |at| at.elapsed());
        if age < SUBSCRIPTION_TTL / 2 {
            return;
        }
        let started = Instant::now();
        let args = vec![self.topic.into(), micros(SUBSCRIPTION_TTL).into()];
        if database.call("want", args).is_err() {
            return;
        }
        self.renewed = Some(started);
        for pause in EXTRA_WAKE_UP_PAUSES {
            let may_have_lapsed = age + started.elapsed() >= SUBSCRIPTION_TTL;
            if may_have_lapsed {
                thread::sleep(pause);
                database.notifier.ring(self.topic);
            }
        }
    }
}
