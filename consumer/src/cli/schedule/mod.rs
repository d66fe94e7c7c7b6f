//! The `schedule` commands.

mod args;

use std::time::SystemTime;

use huey::internal::parse_time;
use huey::{Entry, Huey, Schedule};

pub(super) use self::args::Command;
use self::args::{Side, When};
use super::output::{confirm, json, say, table};
use super::{enqueue, lines};
use crate::human::{number, time};
use crate::{Error, Result};

const PAGE: usize = 1000;

impl Command {
    pub fn run(self, huey: impl FnOnce() -> Result<Huey>) -> Result<()> {
        if let Self::Preview { when, after, count, json } = self {
            return preview(&when, after.as_deref(), count, json);
        }
        let huey = huey()?;
        let schedule = huey.schedule();
        let missing = |name: &str| Error::new(format!("there is no schedule entry {name:?}"));
        // A periodic task's entry has the task's name, which may be cut short as elsewhere.
        let full = |name: String| match huey.registry().resolve(&name) {
            Ok(task) if schedule.get(&name)?.is_none() => Ok::<_, Error>(task.name.into()),
            _ => Ok(name),
        };
        match self {
            Self::Add(add) => {
                let call = enqueue::call(
                    &huey,
                    &add.task,
                    enqueue::arguments(add.arguments.as_deref())?,
                    &add.placing,
                )?;
                let mut entry = Entry::new(&add.name, call, add.when.rule()?)
                    .missed(add.missed)
                    .enabled(!add.disabled);
                (entry.skip_overlap, entry.jitter, entry.from_last_success) =
                    (add.skip_overlap, add.jitter, add.from_last_success);
                schedule.save(entry)?;
                say(format_args!(
                    "next run: {}",
                    next_run(&schedule.get(&add.name)?.ok_or_else(|| missing(&add.name))?)
                ))
            }
            Self::Remove { name, prefix: true, yes } => {
                let mut count = 0;
                for_each_page(&schedule, &name, None, usize::MAX, |page| {
                    count += page.iter().filter(|entry| !entry.is_static).count() as u64;
                    Ok(())
                })?;
                let what = format!("remove {} of the schedule's entries", number(count));
                confirm(what, yes || count == 0)?;
                say(format_args!("removed {}", schedule.remove_prefix(&name)?))
            }
            Self::Remove { name, .. } if schedule.remove(&name)? => say("removed 1"),
            Self::Remove { name, .. } => Err(missing(&name)),
            Self::Enable { name } => Ok(schedule.enable(&full(name)?)?),
            Self::Disable { name } => Ok(schedule.disable(&full(name)?)?),
            Self::Run { name } => say(schedule.run_now::<()>(&full(name)?)?.id()),
            Self::Get { name, json: as_json } => {
                let name = full(name)?;
                let entry = schedule.get(&name)?.ok_or_else(|| missing(&name))?;
                if as_json { json(&entry) } else { show(&[entry]) }
            }
            Self::List { prefix, after, limit, json: as_json } => {
                let print = |page: &[Entry]| {
                    if as_json { page.iter().try_for_each(json) } else { show(page) }
                };
                for_each_page(&schedule, &prefix, after, limit.unwrap_or(usize::MAX), print)
            }
            Self::Export { prefix } => {
                for_each_page(&schedule, &prefix, None, usize::MAX, |page| {
                    let (broken, sound): (Vec<_>, Vec<_>) =
                        page.iter().partition(|entry| entry.error.is_some());
                    broken
                        .iter()
                        .flat_map(|it| &it.error)
                        .for_each(|error| tracing::warn!("left out {error}"));
                    sound.into_iter().filter(|entry| !entry.is_static).try_for_each(json)
                })
            }
            Self::Import { file } => {
                let named = |mut entry: Entry| {
                    entry.task = huey
                        .registry()
                        .resolve(entry.task.trim())
                        .map_or(entry.task, |it| it.name.into());
                    entry
                };
                let entries = lines::checked(&file, &mut |entry| Ok(schedule.check(named(entry))?));
                let mut entries = entries
                    .map_err(|error| Error::new(format!("{error}; nothing was imported")))?;
                let mut count = 0;
                while let page @ [_, ..] =
                    &entries.by_ref().take(PAGE).collect::<Result<Vec<_>>>()?[..]
                {
                    schedule.save_all(page.iter().cloned().map(named))?;
                    count += page.len();
                }
                say(format_args!("imported {count}"))
            }
            Self::Move { to, delete, redbeat } => {
                let redbeat = redbeat
                    .redbeat()
                    .ok_or(Error::new("say where RedBeat is, with --redbeat URL"))?;
                let moved = match to {
                    Side::BuiltIn => redbeat.move_from(&huey, delete)?,
                    Side::Redbeat => redbeat.move_to(&huey, delete)?,
                };
                say(format_args!("moved {}; {} were there already", moved.moved, moved.present))?;
                if !delete {
                    tracing::warn!(
                        "the old entries are kept, so a Celery beat would fire them too"
                    );
                }
                moved.refused.iter().for_each(|why| tracing::error!("{why}"));
                match moved.refused.len() {
                    0 => Ok(()),
                    count => Err(Error::new(format!(
                        "{count} could not be moved, and are left as they were"
                    ))),
                }
            }
            Self::Preview { .. } => Ok(()),
        }
    }
}

fn for_each_page(
    schedule: &Schedule,
    prefix: &str,
    mut after: Option<String>,
    mut left: usize,
    mut visit: impl FnMut(&[Entry]) -> Result<()>,
) -> Result<()> {
    while left > 0 {
        let page = schedule.list(prefix, after.as_deref(), left.min(PAGE))?;
        visit(&page.items)?;
        left = if page.next.is_some() { left - page.items.len() } else { 0 };
        after = page.next;
    }
    Ok(())
}

fn next_run(entry: &Entry) -> String {
    let none = if entry.enabled { "none" } else { "disabled" };
    entry.error.clone().or(entry.next_run.map(time)).unwrap_or(none.into())
}

fn show(entries: &[Entry]) -> Result<()> {
    let row = |it: &Entry| {
        let last = it.last_run_at.map_or("never".into(), time);
        [
            it.name.clone(),
            it.task.clone(),
            it.rule.to_string(),
            it.total_run_count.to_string(),
            last,
            next_run(it),
        ]
    };
    table(["NAME", "TASK", "RULE", "RUNS", "LAST RUN", "NEXT RUN"], entries.iter().map(row))
}

fn preview(when: &When, after: Option<&str>, count: u32, as_json: bool) -> Result<()> {
    let (rule, zone) = (when.rule()?, when.zone());
    let after =
        after.map_or(Ok(SystemTime::now()), |text| parse_time(text, zone)).map_err(Error::new)?;
    let mut times = rule.after(after)?.take(count as usize);
    rule.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
    if as_json {
        return json(&times.map(time).collect::<Vec<_>>());
    }
    say(rule.describe()?)?;
    let zone = rule.zone_name();
    times.try_for_each(|it| {
        say(format_args!("{}  {}", time(it), huey::internal::local_time(it, &zone)))
    })
}
