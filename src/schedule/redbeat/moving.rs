//! Moves entries between RedBeat and the built-in schedule. Each entry is written to its
//! destination before it is deleted from its source, and no entry is overwritten, so a move can be
//! run again. While both schedules have an entry with the same name, huey's schedulers fire only
//! the built-in entry.

use huey_storage::Time;

use crate::schedule::entry::Entry;
use crate::schedule::redbeat::layout;
use crate::schedule::redbeat::scheduler::RedBeatScheduler;
use crate::schedule::redbeat::server::score;
use crate::schedule::redbeat::settings::Moved;
use crate::types::error::{Error, Result};

const PAGE_SIZE: usize = 500;

impl Moved {
    /// Counts an entry, and returns whether the destination now has it. Only a storage error stops
    /// the move.
    fn note(&mut self, written: Result<bool>) -> Result<bool> {
        match written {
            Ok(true) => self.moved += 1,
            Ok(false) => self.present += 1,
            Err(error @ Error::Storage(_)) => return Err(error),
            Err(error) => {
                self.refused.push(error.to_string());
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl RedBeatScheduler {
    pub(crate) fn move_from(self, delete: bool) -> Result<Moved> {
        let schedule = &self.schedule;
        let now = schedule.store().client.time()?;
        let mut moved = Moved::default();
        // All the keys are read at once, because a running scheduler changes their order between
        // pages.
        let keys: Vec<_> =
            self.server.range(0, u32::MAX as usize)?.into_iter().map(|(key, _)| key).collect();
        for page in keys.chunks(PAGE_SIZE) {
            for row in self.server.rows(page)? {
                let written = self.read(&row).and_then(|foreign| {
                    let entry =
                        Entry { next_run: foreign.next(now).map(Into::into), ..foreign.entry };
                    match schedule.get(&entry.name)? {
                        Some(other) if other.task != entry.task => {
                            Err(entry.invalid("there is another of that name"))
                        }
                        Some(_) => Ok(false),
                        None => schedule.save(entry).map(|()| true),
                    }
                });
                if moved.note(written)? && delete {
                    self.server.remove(&row.key)?;
                }
            }
        }
        Ok(moved)
    }

    pub(crate) fn move_to(self, delete: bool) -> Result<Moved> {
        let schedule = &self.schedule;
        let mut moved = Moved::default();
        let mut after = None;
        loop {
            let page = schedule.list("", after.as_deref(), PAGE_SIZE)?;
            for entry in page.items.iter().filter(|entry| !entry.is_static) {
                if moved.note(self.write(entry))? && delete {
                    schedule.remove(&entry.name)?;
                }
            }
            let Some(next) = page.next else { return Ok(moved) };
            after = Some(next);
        }
    }

    fn write(&self, entry: &Entry) -> Result<bool> {
        let ticks = entry.ticks()?;
        let definition =
            layout::definition(entry, &self.server.settings).map_err(|why| entry.invalid(why))?;
        // RedBeat counts from the last run, and fires an entry at once if it has never run. So
        // every entry is given a last run.
        let now = self.schedule.store().client.time()?;
        let counted =
            entry.next_run.zip(entry.rule.every).and_then(|(next, every)| next.checked_sub(every));
        let last = counted.or(entry.last_run_at).map_or(now, Time::from);
        let meta = layout::meta(&Entry { last_run_at: Some(last.into()), ..entry.clone() });
        let meta = serde_json::Value::from(meta).to_string();
        let key = self.server.key(&entry.name);
        self.server.create(&key, &definition, &meta, score(ticks.next(last)))
    }
}
