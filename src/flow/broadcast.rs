//! Broadcasts. Each live consumer gets a copy in a lane that only it claims from.

use std::time::Duration;

use huey_storage::{Claim, Place, State, Task, Token, Txn};

use crate::life::Lane;
use crate::message::{self, Header};
use crate::{Huey, Options, Result, keys};

impl Huey {
    /// The push of a copy for each consumer that runs tasks.
    pub(crate) fn copies(
        &self,
        task: &Task,
        header: &Header,
        arguments: &[u8],
    ) -> Result<Vec<Txn>> {
        let Header { created, options, expires_at, headers, origin, tick, original, .. } =
            header.clone();
        let unkept = Options::new().keep(Duration::ZERO).keep_failed(Duration::ZERO).unique(false);
        let header = Header {
            created,
            options: unkept.or(&options),
            expires_at,
            headers,
            origin,
            tick,
            original,
            ..Header::default()
        };
        let mut consumers = self.presences()?;
        consumers.retain(|(_, presence)| presence.workers > 0);
        let copy = |(consumer, _): &(String, _)| {
            let id = format!(
                "{}.{}",
                &task.id[..task.id.floor_char_boundary(160)],
                super::canonical::digest([&**consumer])
            );
            let (name, group) = (task.name.clone(), task.group.clone());
            let queue = Lane::addressed(Lane::parse(&task.queue).queue, consumer);
            let copy = Task { id, name, queue, group, priority: task.priority, body: Vec::new() };
            Txn::new()
                .push(message::seal(&self.config.sealer, &copy, &header, arguments), Place::Now)
        };
        Ok(consumers.iter().map(copy).collect())
    }

    /// Deletes the copies of consumers that have no lease, if `is_gone` then agrees.
    #[doc(hidden)]
    pub fn clear_broadcasts(&self, is_gone: impl Fn(&str) -> bool) -> Result<()> {
        // A claim for nothing names the queues that have tasks without counting them.
        let survey = Claim { lease: "", token: Token::fresh(), queues: &[], max: 0, max_bytes: 0 };
        for lane in self.link().read(|storage| storage.claim(&survey))?.waiting {
            let Some(consumer) = Lane::parse(&lane).addressee() else { continue };
            while self.link().value(&[keys::LEASES, consumer].concat())?.is_none()
                && is_gone(consumer)
                && let copies @ [_, ..] =
                    &self.link().read(|it| it.list(State::Ready, &lane, None, Claim::MAX))?[..]
            {
                let remove = |it: &huey_storage::Stored| Txn::new().remove(&it.task.id, it.token);
                self.link().commit_all(&copies.iter().map(remove).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }
}
