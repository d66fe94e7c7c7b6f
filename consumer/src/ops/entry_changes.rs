//! Changes to a schedule entry. Whatever a change does not name stays as it is.

use std::time::{Duration, SystemTime};

use huey::internal::Core;
use huey::internal::util::{options_in, parse_time, rule_zone};
use huey::{Entry, Error, Huey, Missed, Options, Result, Rule};
use serde::Deserialize;
use serde_json::Value;

use super::enqueue::Json;
use super::registry;
use crate::human::exact_duration;

/// When an entry fires, without its time zone.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Timing {
    Every(Duration),
    Cron(String),
    /// The time as it was typed. One without an offset is in the entry's zone.
    At(String),
    Rrule(String),
}

impl Timing {
    pub fn into_rule(self, zone: Option<&str>) -> Result<Rule> {
        let rule = match self {
            Self::Every(interval) => Rule::every(interval),
            Self::Cron(expression) => Rule::cron(expression),
            Self::At(time) => {
                Rule::at(parse_time(&time, zone.unwrap_or("UTC")).map_err(Error::Invalid)?)
            }
            Self::Rrule(rule) => Rule::rrule(rule),
        };
        Ok(match zone {
            Some(zone) => rule.tz(zone),
            None => rule,
        })
    }
}

/// Takes a rule apart into its timing and the zone that it was given.
pub(crate) fn rule_parts(rule: &Rule) -> (Option<Timing>, Option<String>) {
    /// A rule as `schedule export` writes it.
    #[derive(Default, Deserialize)]
    struct Parts {
        every: Option<f64>,
        cron: Option<String>,
        at: Option<String>,
        rrule: Option<String>,
        tz: Option<String>,
    }

    let parts = serde_json::to_value(rule).and_then(Parts::deserialize).unwrap_or_default();
    let every = parts.every.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    let timing = every
        .map(Timing::Every)
        .or(parts.cron.map(Timing::Cron))
        .or(parts.at.map(Timing::At))
        .or(parts.rrule.map(Timing::Rrule));
    (timing, parts.tz)
}

/// `None` leaves a setting as it is, and `Some(None)` removes it.
#[derive(Debug, Clone, Default)]
pub(crate) struct EntryChanges {
    /// A task's full name, or a unique suffix of it.
    pub task: Option<String>,
    pub arguments: Option<Option<Json>>,
    pub timing: Option<Timing>,
    pub zone: Option<Option<String>>,
    pub queue: Option<Option<String>>,
    pub priority: Option<Option<i32>>,
    pub tags: Option<Vec<String>>,
    pub missed: Option<Missed>,
    pub skip_overlap: Option<bool>,
    pub jitter: Option<Option<Duration>>,
    pub from_last_success: Option<bool>,
    pub enabled: Option<bool>,
}

impl EntryChanges {
    pub fn applied_to(self, huey: &Huey, mut entry: Entry) -> Result<Entry> {
        // An entry can keep a task that this program does not have.
        if let Some(task) = self.task.filter(|task| *task != entry.task) {
            entry.task = registry::resolve(huey, task.trim())?.into();
        }
        if self.timing.is_some() || self.zone.is_some() {
            let (timing, zone) = rule_parts(&entry.rule);
            let timing =
                self.timing.or(timing).ok_or(Error::Invalid("say when the entry fires".into()))?;
            entry.rule = timing.into_rule(self.zone.unwrap_or(zone).as_deref())?;
        }
        if let Some(queue) = self.queue {
            entry.options = with_option(&entry.options, "queue", queue.into())?;
        }
        if let Some(priority) = self.priority {
            entry.options = with_option(&entry.options, "priority", priority.into())?;
        }
        entry.args = self.arguments.unwrap_or(entry.args);
        entry.tags = self.tags.map_or(entry.tags, FromIterator::from_iter);
        entry.missed = self.missed.unwrap_or(entry.missed);
        entry.skip_overlap = self.skip_overlap.unwrap_or(entry.skip_overlap);
        entry.jitter = self.jitter.unwrap_or(entry.jitter).filter(|jitter| !jitter.is_zero());
        entry.from_last_success = self.from_last_success.unwrap_or(entry.from_last_success);
        entry.enabled = self.enabled.unwrap_or(entry.enabled);
        Ok(entry)
    }

    /// Makes a new entry from these changes, without saving it.
    pub fn into_new_entry(self, huey: &Huey, name: &str) -> Result<Entry> {
        let mut entry = Entry::default().enabled(true);
        entry.name = name.into();
        self.applied_to(huey, entry)
    }

    /// Changes a stored entry, without undoing what anyone else changes meanwhile.
    pub fn save(self, huey: &Huey, name: &str) -> Result<()> {
        huey.update_entry(name, &|entry| match entry {
            Some(entry) => self.clone().applied_to(huey, entry),
            None => Err(super::schedule::not_found(name)),
        })
    }

    /// Adds an entry, unless there is one of that name.
    pub fn save_as_new(self, huey: &Huey, name: &str) -> Result<()> {
        huey.update_entry(name, &|entry| match entry {
            Some(_) => Err(Error::Invalid(format!(
                "there is already an entry {name:?}; edit it, or choose another name"
            ))),
            None => self.clone().into_new_entry(huey, name),
        })
    }
}

/// `Options` has no way to remove an option, so this goes through its JSON, where null does that.
fn with_option(options: &Options, name: &str, value: Value) -> Result<Options> {
    let mut members = options_in(options);
    members.insert(name.into(), value);
    Options::deserialize(Value::Object(members)).map_err(|error| Error::Invalid(error.to_string()))
}

pub(crate) fn parse_missed(text: &str) -> Result<Missed, String> {
    match text.trim().to_lowercase().as_str() {
        "skip" => Ok(Missed::Skip),
        "once" => Ok(Missed::Once),
        count => {
            count.parse().map(Missed::CatchUp).map_err(|_| "give skip, once or a number".into())
        }
    }
}

/// The inverse of [`parse_missed`].
pub(crate) fn missed_name(missed: Missed) -> String {
    match missed {
        Missed::Skip => "skip".into(),
        Missed::CatchUp(count) => count.to_string(),
        _ => "once".into(),
    }
}

/// Lists the name and value of each of an entry's settings that is not at its default.
pub(crate) fn settings(entry: &Entry) -> Vec<(String, String)> {
    let mut settings = Vec::new();
    let mut add = |name: &str, value: Option<String>| {
        settings.extend(value.map(|value| (name.into(), value)))
    };
    add("zone", rule_parts(&entry.rule).1);
    for (name, value) in options_in(&entry.options) {
        add(&name, Some(value.as_str().map_or_else(|| value.to_string(), String::from)));
    }
    add("missed", (entry.missed != Missed::default()).then(|| missed_name(entry.missed)));
    add("skip_overlap", entry.skip_overlap.then(|| "true".into()));
    add("jitter", entry.jitter.map(exact_duration));
    add("from_last_success", entry.from_last_success.then(|| "true".into()));
    add(
        "headers",
        (!entry.headers.is_empty())
            .then(|| Vec::from_iter(entry.headers.keys().map(String::as_str)).join(", ")),
    );
    add("tags", entry.tags.iter().cloned().reduce(|all, next| all + ", " + &next));
    add("enabled", (!entry.enabled).then(|| "false".into()));
    settings
}

/// Lists the settings of `old` that are back at their default in `new`, as in `queue (was mail)`.
pub(crate) fn reset_settings(old: &Entry, new: &Entry) -> Vec<String> {
    let kept = settings(new);
    let reset =
        settings(old).into_iter().filter(|(name, _)| kept.iter().all(|(kept, _)| kept != name));
    reset.map(|(name, value)| format!("{name} (was {value})")).collect()
}

/// Formats a time as a clock time in an entry's zone.
pub(crate) fn local_time(entry: &Entry, time: SystemTime) -> String {
    huey::internal::util::local_time(time, &rule_zone(&entry.rule))
}

/// Warns that an entry for one time which has passed fires at once, since the date may be a mistake.
pub(crate) fn past_time_warning(entry: &Entry) -> Option<&'static str> {
    let is_once = matches!(rule_parts(&entry.rule).0, Some(Timing::At(_)));
    let has_passed = is_once
        && entry.rule.after(SystemTime::now()).is_ok_and(|mut times| times.next().is_none());
    (has_passed && entry.missed != Missed::Skip).then_some(
        "this time has passed, so the entry fires at once, unless it has already fired for it",
    )
}
