//! Wake-ups from Postgres. One thread listens; another tells the database which news this process
//! wants, since commits send none that nobody has asked for.

use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use tokio_postgres::types::Type;

use super::database::Database;
use crate::pool::LISTENER_PAUSE;
use crate::time::micros;
use crate::{News, Result};

/// How long a request for news stands. It is renewed half way.
const WANT: Duration = Duration::from_secs(4);
/// A commit that was under way when news was first requested sends none. Watchers are woken again
/// after these pauses, to see it without waiting for their next poll.
const ECHOES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(5), Duration::from_millis(50)];

/// Starts both threads. Sending on the result says that there is a new watcher.
pub(super) fn start(database: &Arc<Database>) -> Sender<()> {
    let (sender, watchers) = bounded(1);
    let (heard, asked) = (Arc::downgrade(database), Arc::downgrade(database));
    let listen = move || {
        while let Err(error) = relay(&heard) {
            tracing::debug!(%error, "no wake-ups from Postgres");
            thread::sleep(LISTENER_PAUSE);
        }
    };
    let named = || thread::Builder::new().name("huey-listener".into());
    let started = named().spawn(listen).and_then(|_| named().spawn(move || ask(&asked, &watchers)));
    if let Err(error) = started {
        tracing::warn!(%error, "no wake-ups from Postgres");
    }
    sender
}

fn relay(database: &Weak<Database>) -> Result<()> {
    let Some(shared) = database.upgrade() else { return Ok(()) };
    let (mut session, bell) = (shared.connect()?, shared.bell.clone());
    if session.is_pooled {
        // LISTEN would stay on a session that other clients use. Watchers poll instead.
        return Ok(());
    }
    let channel = format!("SELECT {}.channel($1)", shared.address.schema);
    for row in session.query(&channel, &[(&shared.instance, Type::TEXT)])? {
        session.listen(row.try_get(0)?)?;
    }
    drop(shared);
    bell.ring_all();
    while database.strong_count() > 0 {
        session.notification(LISTENER_PAUSE)?.inspect(|payload| bell.ring(payload));
    }
    Ok(())
}

fn ask(database: &Weak<Database>, watchers: &Receiver<()>) {
    let mut asked: [Option<Instant>; 2] = [None; 2];
    while watchers.recv_timeout(WANT / 4) != Err(RecvTimeoutError::Disconnected) {
        let Some(database) = database.upgrade().filter(|it| !it.is_pooled()) else { return };
        let topics = [News::WORK, News::ANY_KEY].into_iter().zip(database.bell.watched());
        for ((topic, watched), asked) in topics.zip(&mut asked) {
            let age = asked.map_or(WANT, |at| at.elapsed());
            if !watched || age < WANT / 2 {
                continue;
            }
            let started = Instant::now();
            if database.call("want", vec![topic.into(), micros(WANT).into()]).is_ok() {
                *asked = Some(started);
                for pause in ECHOES.into_iter().filter(|_| age + started.elapsed() >= WANT) {
                    thread::sleep(pause);
                    database.bell.ring(topic);
                }
            }
        }
    }
}
