//! The `schedule` commands.

mod args;

use std::path::Path;
use std::time::SystemTime;

use huey::{Entry, Huey};
use serde::Serialize;

pub(super) use self::args::Command;
use self::args::{Add, Destination, Edit, RuleFlags};
use super::enqueue::parse_arguments;
use super::output::{ask_to_proceed, print_json, print_line, print_table};
use super::{json_lines, redbeat};
use crate::human::{number, time};
use crate::ops::enqueue::NewTask;
use crate::ops::entry_changes::{self, EntryChanges};
use crate::ops::{self, schedule};
use crate::{Error, Result};

impl Command {
    /// `open` builds the instance. It is not called for `preview`, which needs no storage.
    pub fn run(self, open: impl FnOnce() -> Result<Huey>) -> Result<()> {
        match self {
            Self::Add(flags) => add(&open()?, *flags),
            Self::Edit(flags) => edit(&open()?, *flags),
            Self::Remove { name, prefix: true, yes } => remove_prefix(&open()?, &name, yes),
            Self::Remove { name, prefix: false, .. } => {
                schedule::remove(&open()?, &name)?;
                print_line("removed 1")
            }
            Self::Enable { name, redbeat } => set_enabled(&open()?, &name, &redbeat, true),
            Self::Disable { name, redbeat } => set_enabled(&open()?, &name, &redbeat, false),
            Self::Run { name } => {
                let huey = open()?;
                print_line(schedule::run_now(&huey, &schedule::resolve_name(&huey, &name)?)?)
            }
            Self::Get { name, json } => {
                let huey = open()?;
                let entry = schedule::get(&huey, &schedule::resolve_name(&huey, &name)?)?;
                if json { print_json(&entry) } else { show(&entry) }
            }
            Self::List { prefix, after, limit, json, redbeat } => {
                let huey = open()?;
                for batch in schedule::batches(&huey, &prefix, after.clone(), limit) {
                    print_entries(&batch?, json)?;
                }
                let Some(redbeat) = redbeat.redbeat() else { return Ok(()) };
                let limit = limit.unwrap_or(usize::MAX);
                print_redbeat_entries(
                    &ops::redbeat::entries(&huey, &redbeat, &prefix, after.as_deref(), limit)?,
                    json,
                )
            }
            Self::Export { prefix } => schedule::export(&open()?, &prefix, print_json),
            Self::Import { file } => import(&open()?, &file),
            Self::Preview { rule, after, count, json } => {
                preview(&rule, after.as_deref(), count, json)
            }
            Self::Move { to, delete, redbeat } => move_entries(&open()?, to, delete, &redbeat),
        }
    }
}

fn add(huey: &Huey, flags: Add) -> Result<()> {
    let task = NewTask {
        task: flags.task,
        arguments: parse_arguments(flags.arguments.as_deref())?,
        queue: flags.routing.queue,
        priority: flags.routing.priority,
        tags: flags.tags,
        ..NewTask::default()
    };
    let mut entry = Entry::new(flags.name, task.into_call(huey)?, flags.rule.to_rule()?);
    entry.missed = flags.missed;
    entry.skip_overlap = flags.skip_overlap;
    entry.jitter = flags.jitter;
    entry.from_last_success = flags.from_last_success;
    entry.enabled = !flags.disabled;
    let replaced = huey.schedule().get(&entry.name)?;
    let saved = schedule::save(huey, entry)?;
    entry_changes::past_time_warning(&saved).inspect(|warning| tracing::warn!("{warning}"));
    if let Some(replaced) = replaced {
        let reset = entry_changes::reset_settings(&replaced, &saved);
        let reset = if reset.is_empty() {
            String::new()
        } else {
            format!(", and reset {}", reset.join(", "))
        };
        print_line(format_args!(
            "replaced the entry {}{reset}; `schedule edit` changes only what is given",
            saved.name
        ))?;
    }
    print_line(format_args!("next run: {}", next_run(&saved)))
}

fn edit(huey: &Huey, flags: Edit) -> Result<()> {
    let arguments = flags.arguments.or(flags.args);
    let changes = EntryChanges {
        task: flags.task,
        arguments: arguments.map(|json| parse_arguments(Some(&json))).transpose()?,
        timing: flags.rule.timing(),
        zone: flags.rule.tz.map(Some),
        // An empty name removes the queue, so that the task's own applies again.
        queue: flags.routing.queue.map(|queue| Some(queue).filter(|queue| !queue.is_empty())),
        priority: flags.routing.priority.map(Some),
        tags: flags.tags.map(|tags| tags.into_iter().filter(|tag| !tag.is_empty()).collect()),
        missed: flags.missed,
        skip_overlap: flags.skip_overlap,
        jitter: flags.jitter.map(Some),
        from_last_success: flags.from_last_success,
        enabled: flags.disabled.map(|disabled| !disabled),
    };
    let name = schedule::resolve_name(huey, &flags.name)?;
    changes.save(huey, &name)?;
    print_line(format_args!("next run: {}", next_run(&schedule::get(huey, &name)?)))
}

/// A built-in entry is meant if there is one, as it is the one that fires.
fn set_enabled(huey: &Huey, name: &str, redbeat: &redbeat::Flags, enabled: bool) -> Result<()> {
    let own_name = schedule::resolve_name(huey, name)?;
    let is_own = huey.schedule().get(&own_name)?.is_some();
    Ok(match redbeat.redbeat().filter(|_| !is_own) {
        Some(redbeat) => ops::redbeat::set_enabled(huey, &redbeat, name, enabled),
        None if enabled => schedule::enable(huey, &own_name),
        None => schedule::disable(huey, &own_name),
    }?)
}

/// Prints what an entry's row has no room for, and then the row.
fn show(entry: &Entry) -> Result<()> {
    let arguments = entry.args.as_ref().map(|json| ("arguments".into(), json.to_string()));
    let next =
        entry.next_run.map(|time| ("next run".into(), entry_changes::local_time(entry, time)));
    let mut details = arguments.into_iter().chain(next).chain(entry_changes::settings(entry));
    details.try_for_each(|(name, value)| print_line(format_args!("{name:<18} {value}")))?;
    print_line("")?;
    print_entries(std::slice::from_ref(entry), false)
}

fn remove_prefix(huey: &Huey, prefix: &str, yes: bool) -> Result<()> {
    let count = schedule::count_removable(huey, prefix)?;
    if !yes && count > 0 {
        ask_to_proceed(format!("remove {} of the schedule's entries", number(count)))?;
    }
    print_line(format_args!("removed {}", schedule::remove_prefix(huey, prefix)?))
}

fn import(huey: &Huey, file: &Path) -> Result<()> {
    let mut validate = |entry| Ok(schedule::validate(huey, entry)?);
    let entries = json_lines::read_validated(file, &mut validate)
        .map_err(|error| Error::new(format!("{error}; nothing was imported")))?;
    print_line(format_args!("imported {}", schedule::import(huey, entries)?))
}

fn move_entries(huey: &Huey, to: Destination, delete: bool, flags: &redbeat::Flags) -> Result<()> {
    let redbeat = flags.redbeat().ok_or(Error::new("say where RedBeat is, with --redbeat URL"))?;
    let result = match to {
        Destination::BuiltIn => schedule::move_from_redbeat(huey, &redbeat, delete)?,
        Destination::Redbeat => schedule::move_to_redbeat(huey, &redbeat, delete)?,
    };
    print_line(format_args!("moved {}; {} were there already", result.moved, result.present))?;
    if !delete {
        tracing::warn!("the old entries are kept, so a Celery beat would fire them too");
    }
    for reason in &result.refused {
        tracing::error!("{reason}");
    }
    match result.refused.len() {
        0 => Ok(()),
        count => Err(Error::new(format!("{count} could not be moved, and are left as they were"))),
    }
}

fn preview(flags: &RuleFlags, after: Option<&str>, count: u32, json: bool) -> Result<()> {
    let rule = flags.to_rule()?;
    let after = match after {
        Some(text) => schedule::parse_time(text, flags.zone())?,
        None => SystemTime::now(),
    };
    let preview = schedule::preview(&rule, after, count as usize)?;
    for warning in &preview.warnings {
        tracing::warn!("{warning}");
    }
    if json {
        return print_json(&preview.times.into_iter().map(time).collect::<Vec<_>>());
    }
    print_line(rule.describe()?)?;
    for &at in &preview.times {
        print_line(format_args!("{}  {}", time(at), preview.local_time(at)))?;
    }
    Ok(())
}

fn print_entries(entries: &[Entry], json: bool) -> Result<()> {
    if json {
        return entries.iter().try_for_each(print_json);
    }
    let header = ["NAME", "TASK", "RULE", "RUNS", "LAST RUN", "NEXT RUN"];
    print_table(header, entries.iter().map(entry_row))
}

fn print_redbeat_entries(entries: &[Entry], json: bool) -> Result<()> {
    #[derive(Serialize)]
    struct Marked<'a> {
        #[serde(flatten)]
        entry: &'a Entry,
        redbeat: bool,
    }
    if json {
        return entries.iter().try_for_each(|entry| print_json(&Marked { entry, redbeat: true }));
    }
    print_line("")?;
    print_table(
        ["NAME IN REDBEAT", "TASK", "RULE", "RUNS", "LAST RUN", "NEXT RUN"],
        entries.iter().map(entry_row),
    )
}

fn entry_row(entry: &Entry) -> [String; 6] {
    [
        entry.name.clone(),
        entry.task.clone(),
        entry.rule.to_string(),
        entry.total_run_count.to_string(),
        entry.last_run_at.map_or("never".into(), time),
        next_run(entry),
    ]
}

/// Returns the time of an entry's next run, or the reason why it has none.
fn next_run(entry: &Entry) -> String {
    match (&entry.error, entry.next_run) {
        (Some(error), _) => error.clone(),
        (None, Some(next)) => time(next),
        (None, None) if entry.enabled => "none".into(),
        (None, None) => "disabled".into(),
    }
}
