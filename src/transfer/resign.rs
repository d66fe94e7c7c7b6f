//! Sealing again what was sealed with an older secret, with none, or with another choice of
//! encryption. It runs beside consumers: each change is guarded by what was read.

use huey_storage::{Stored, Txn};
use serde::Serialize;

use super::{Entry, Observer, count_tasks, each_key, each_task};
use crate::envelope::Refusal;
use crate::link::Link;
use crate::{Error, Huey, Result, keys, message, record};

/// A task that moves during a pass can be missed, so it takes two in a row that find nothing.
const CLEAN_PASSES: usize = 2;
const MOST_PASSES: usize = 8;

/// What `resign` did.
#[derive(Debug, Default, Serialize)]
pub struct Resigned {
    /// How many tasks and keys were sealed again.
    pub resigned: u64,
    /// How many no secret of this instance has signed. They are left as they are.
    pub untrusted: u64,
}

type Renewal = std::result::Result<Option<Vec<u8>>, Refusal>;

#[derive(Default)]
struct Pass {
    outdated: u64,
    done: Resigned,
}

impl Huey {
    #[doc(hidden)]
    pub fn resign(&self, observer: Observer<'_>) -> Result<Resigned> {
        if !self.config.sealer.signs() {
            return Err(Error::Invalid("this instance has no secret to sign with".into()));
        }
        let (mut resigned, mut clean) = (0, 0);
        for number in 1..=MOST_PASSES {
            let pass = self.pass(&mut |what, done, all| {
                observer(&format!("pass {number}: {what}"), done, all)
            })?;
            resigned += pass.done.resigned;
            clean = if pass.outdated == 0 { clean + 1 } else { 0 };
            if clean == CLEAN_PASSES {
                return Ok(Resigned { resigned, ..pass.done });
            }
        }
        Err(Error::Invalid(format!(
            "{resigned} were signed again, but more keep coming; \
             give every producer and consumer this program's secrets, and run this again"
        )))
    }

    fn pass(&self, observer: Observer<'_>) -> Result<Pass> {
        let (sealer, link, mut pass) = (&self.config.sealer, &**self.link(), Pass::default());
        let (all, mut seen) = (count_tasks(link)?, 0);
        each_task(link, |page| {
            let rewrite = |Stored { task, token, .. }: &Stored| {
                Ok(message::renewed(sealer, task)?
                    .map(|body| Txn::new().rewrite(&task.id, *token, body)))
            };
            seen += page.len() as u64;
            observer("tasks", seen, Some(all));
            pass.commit(link, page.iter().map(rewrite))
        })?;
        seen = 0;
        for link in self.results.as_deref().into_iter().chain([link]) {
            each_key(link, "", |page| {
                seen += page.len() as u64;
                observer("records and other keys", seen, None);
                let put = |Entry { key, value, ttl }| {
                    let renewed = self.renewed(&key, &value)?;
                    Ok(renewed.map(|new| Txn::new().if_key(&key, Some(value)).put(key, new, ttl)))
                };
                pass.commit(link, page.into_iter().map(put))
            })?;
        }
        Ok(pass)
    }

    /// A report of progress is left out: the next one replaces it, and it ends with its attempt.
    fn renewed(&self, key: &str, sealed: &[u8]) -> Renewal {
        let (prefix, name) = key.split_at(key.find('/').map_or(0, |slash| slash + 1));
        let (kind, bound) = match prefix {
            keys::DONE | keys::FAILED | keys::DROPPED => {
                return record::renewed(&self.config.sealer, name, sealed);
            }
            keys::VALUES => ("value", name),
            keys::ENTRIES => ("entry", name),
            keys::INPUTS => ("input", key),
            keys::RESULTS => ("result", key),
            _ => return Ok(None),
        };
        self.config
            .sealer
            .renew(&[kind, bound].map(str::as_bytes), sealed, |_| Ok(Default::default()))
    }
}

impl Pass {
    fn commit(
        &mut self,
        link: &Link,
        changes: impl Iterator<Item = Result<Option<Txn>, Refusal>>,
    ) -> Result<()> {
        let mut txns = Vec::new();
        for change in changes {
            self.done.untrusted += u64::from(change.is_err());
            txns.extend(change.ok().flatten());
        }
        let verdicts = link.commit_all(&txns)?;
        self.outdated += txns.len() as u64;
        self.done.resigned +=
            verdicts.iter().filter(|it| **it == huey_storage::Verdict::Applied).count() as u64;
        Ok(())
    }
}
