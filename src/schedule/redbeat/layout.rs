//! Converts RedBeat's `definition` and `meta` JSON to an entry, and back. People also write this
//! JSON by hand, so every optional field has a default.

use std::collections::BTreeMap;
use std::time::Duration;

use huey_storage::Time;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::schedule::entry::Entry;
use crate::schedule::missed::Missed;
use crate::schedule::redbeat::settings::RedBeat;
use crate::schedule::rule::{Rule, crontab};
use crate::schedule::ticks::Ticks;
use crate::task::registry::Registry;
use crate::types::error::Result;
use crate::types::moment::parse_time;
use crate::types::options::Options;

type Read<T> = Result<T, String>;

/// A shorter interval is lengthened to this, so that one entry cannot keep the scheduler busy.
const MIN_INTERVAL: Duration = Duration::from_millis(100);
const FREQUENCIES: [&str; 7] =
    ["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY", "SECONDLY"];
const WEEKDAYS: [&str; 7] = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"];
const CRON_FIELDS: [&str; 5] = ["minute", "hour", "day_of_month", "month_of_year", "day_of_week"];

#[derive(Deserialize)]
struct Definition {
    task: String,
    args: Option<Vec<Box<RawValue>>>,
    kwargs: Option<BTreeMap<String, Box<RawValue>>>,
    #[serde(default)]
    options: Value,
    schedule: Value,
    enabled: Option<bool>,
}

/// One of RedBeat's entries.
pub(super) struct RedBeatEntry {
    pub entry: Entry,
    ticks: Ticks,
    /// The zone in which a `relative` interval's ticks are rounded.
    relative_to: Option<TimeZone>,
    meta: Map<String, Value>,
}

impl RedBeatEntry {
    pub fn read(
        registry: &Registry,
        name: &str,
        definition: &[u8],
        meta: &[u8],
        settings: &RedBeat,
    ) -> Read<Self> {
        let definition: Definition = serde_json::from_slice(definition)
            .map_err(|error| format!("its definition: {error}"))?;
        let meta = if meta.trim_ascii().is_empty() { b"{}" } else { meta };
        let meta: Map<_, _> =
            serde_json::from_slice(meta).map_err(|error| format!("its meta: {error}"))?;
        let last_run_at =
            meta.get("last_run_at").filter(|time| !time.is_null()).map(read_time).transpose()?;

        // Python's dots may stand for a Rust path's colons.
        let options = &definition.options;
        let known = registry
            .get(&definition.task)
            .or_else(|| registry.resolve(&definition.task.replace('.', "::")).ok());
        let args = definition.args.unwrap_or_default();
        let mut kwargs = definition.kwargs.unwrap_or_default();
        let args = match known {
            _ if kwargs.is_empty() => serde_json::value::to_raw_value(&args),
            Some(task) if args.len() <= task.parameters.len() => {
                kwargs.extend(task.parameters.iter().map(|name| (*name).into()).zip(args));
                serde_json::value::to_raw_value(&kwargs)
            }
            _ if args.is_empty() => serde_json::value::to_raw_value(&kwargs),
            _ => {
                return Err(format!(
                    "its args and kwargs do not fit a task {:?} in this binary",
                    definition.task
                ));
            }
        };
        let priority = options["priority"].as_i64().and_then(|number| number.try_into().ok());
        let entry = Entry {
            name: name.into(),
            task: known.map_or(definition.task, |task| task.name.into()),
            args: args.ok(),
            options: Options {
                queue: options["queue"].as_str().map(|queue| queue.to_owned().into()),
                priority: priority.map(|priority| convert_priority(priority, settings)),
                expires: options["expires"]
                    .as_f64()
                    .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
                ..Options::new()
            },
            rule: read_rule(&definition.schedule, &settings.tz)?,
            enabled: definition.enabled.unwrap_or(true),
            last_run_at: last_run_at.map(Into::into),
            total_run_count: meta.get("total_run_count").and_then(Value::as_u64).unwrap_or(0),
            ..Entry::default()
        };
        let ticks = match entry.rule.every {
            Some(every) => Ticks::Every(every.max(MIN_INTERVAL)),
            None => entry.rule.ticks()?,
        };
        let is_relative = definition.schedule["relative"] == true
            && entry.rule.every.is_some_and(|every| every.as_secs() >= 60);
        let relative_to = is_relative.then(|| huey_cron::zone(&settings.tz)).transpose()?;
        Ok(Self { entry, ticks, relative_to, meta })
    }

    /// The entry's next tick. An entry that has never run is due at once, unless its rule is an
    /// RRULE, which has a start of its own.
    pub fn next(&self, now: Time) -> Option<Time> {
        match (self.entry.last_run_at.map(Time::from), &self.relative_to) {
            (Some(last), Some(zone)) => relative_tick(last, self.entry.rule.every?, zone),
            (Some(last), None) => self.ticks.next(last),
            (None, _) if self.entry.rule.rrule.is_some() => self.ticks.next(Time::ZERO),
            (None, _) => Some(now),
        }
    }

    /// Returns the ticks to enqueue, and the time to record as the last run. The tick `first` must
    /// be due.
    pub fn due(&self, first: Time, now: Time) -> (Vec<Time>, Time) {
        match self.relative_to {
            Some(_) => (vec![first], now),
            None => self.ticks.due(first, now, Missed::Once),
        }
    }

    /// Counts some runs, the last of them at `time`, and returns the new meta.
    pub fn ran(&mut self, time: Time, runs: u64) -> String {
        self.entry.last_run_at = Some(time.into());
        self.entry.total_run_count += runs;
        self.meta.extend(meta(&self.entry));
        Value::from(self.meta.clone()).to_string()
    }
}

/// Celery's `relative` intervals end on the whole day, hour or minute of the local clocks,
/// whichever is the longest that fits in the interval.
fn relative_tick(last: Time, every: Duration, zone: &TimeZone) -> Option<Time> {
    let last = Timestamp::from_microsecond(last.micros()).ok()?.to_zoned_datetime(zone.clone());
    let unit = match every.as_secs() {
        86_400.. => {
            let day = last.datetime().checked_add(every).ok()?.date();
            return Some(zone.to_timestamp(day.into()).ok()?.as_microsecond().into());
        }
        3600.. => 3600,
        _ => 60,
    };
    let end = last.checked_add(every).ok()?;
    let second = end.timestamp().as_second();
    let offset = i64::from(end.offset().seconds());
    Some(((second - (second + offset) % unit) * 1_000_000).into())
}

/// Converts a priority from Celery's scale to huey's, or back. The conversion is its own inverse.
fn convert_priority(priority: i32, settings: &RedBeat) -> i32 {
    if settings.is_rabbitmq { priority } else { priority.saturating_neg() }
}

pub(super) fn meta(entry: &Entry) -> Map<String, Value> {
    let time = entry.last_run_at.and_then(|time| Timestamp::try_from(time).ok());
    let time = time.map(|time| TimeZone::UTC.to_datetime(time)).map(|utc| {
        json!({
            "__type__": "datetime", "year": utc.year(), "month": utc.month(), "day": utc.day(),
            "hour": utc.hour(), "minute": utc.minute(), "second": utc.second(),
            "microsecond": utc.subsec_nanosecond() / 1000, "timezone": "UTC",
        })
    });
    Map::from_iter([
        ("last_run_at".into(), time.into()),
        ("total_run_count".into(), entry.total_run_count.into()),
    ])
}

fn read_time(time: &Value) -> Read<Time> {
    if let Some(text) = time.as_str() {
        return parse_time(text, "UTC").map(Time::from);
    }
    let zone = match &time["timezone"] {
        Value::String(name) => huey_cron::zone(name)?,
        seconds => TimeZone::fixed(
            Offset::from_seconds(seconds.as_f64().unwrap_or(0.0) as i32)
                .map_err(|error| error.to_string())?,
        ),
    };
    let read = || {
        let part = |name: &str| time.get(name).map_or(Some(0), Value::as_i64);
        let small = |name: &str| i8::try_from(part(name)?).ok();
        let year = part("year")?.try_into().ok()?;
        let nanos = part("microsecond")?.checked_mul(1000)?.try_into().ok()?;
        let wall = DateTime::new(
            year,
            small("month")?,
            small("day")?,
            small("hour")?,
            small("minute")?,
            small("second")?,
            nanos,
        );
        zone.to_timestamp(wall.ok()?).ok()
    };
    Ok(read().ok_or("its last_run_at is no datetime")?.as_microsecond().into())
}

/// Converts a number, a string, a weekday or a list of those to the text of a cron or RRULE field.
fn field(value: &Value, is_weekday: bool) -> Option<String> {
    let weekday = |number: &Value| WEEKDAYS.get(number.as_u64()? as usize).map(|day| (*day).into());
    match value {
        Value::Array(all) => Some(
            all.iter().map(|item| field(item, is_weekday)).collect::<Option<Vec<_>>>()?.join(","),
        ),
        Value::String(text) => Some(text.clone()),
        Value::Number(_) if is_weekday => weekday(value),
        Value::Number(number) => Some(number.to_string()),
        Value::Object(_) => weekday(&value["wkday"]),
        Value::Null | Value::Bool(_) => None,
    }
}

fn read_rule(schedule: &Value, zone: &str) -> Read<Rule> {
    match schedule["__type__"].as_str() {
        Some("interval") => {
            let every = schedule["every"]
                .as_f64()
                .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
            Ok(Rule::every(every.ok_or("its interval has no seconds in `every`")?))
        }
        Some("crontab") => {
            let [minute, hour, day, month, weekday] =
                CRON_FIELDS.map(|name| field(&schedule[name], false).unwrap_or("*".into()));
            Ok(crontab()
                .minute(minute)
                .hour(hour)
                .day(day)
                .month(month)
                .day_of_week(weekday)
                .tz(zone))
        }
        Some("rrule") => read_rrule(schedule),
        _ => Err("its schedule is no interval, crontab or rrule".into()),
    }
}

/// RedBeat keeps only the offset of the start, in minutes.
fn read_rrule(schedule: &Value) -> Read<Rule> {
    let frequency = schedule["freq"]
        .as_str()
        .or(FREQUENCIES.get(schedule["freq"].as_u64().unwrap_or(9) as usize).copied());
    let mut rule = format!("FREQ={}", frequency.ok_or("its rrule has no freq")?);
    for name in [
        "interval",
        "wkst",
        "count",
        "bysetpos",
        "bymonth",
        "bymonthday",
        "byyearday",
        "byeaster",
        "byweekno",
        "byweekday",
        "byhour",
        "byminute",
        "bysecond",
    ] {
        if let Some(values) = field(&schedule[name], ["wkst", "byweekday"].contains(&name)) {
            rule += &format!(";{}={values}", name.replace("byweekday", "byday").to_uppercase());
        }
    }
    let time = |name: &str| Timestamp::from_second(schedule[name].as_f64()? as i64).ok();
    if let Some(until) = time("until") {
        rule += &format!(";UNTIL={}", until.strftime("%Y%m%dT%H%M%SZ"));
    }
    let start =
        time("dtstart").map(|start| format!("DTSTART:{} ", start.strftime("%Y%m%dT%H%M%SZ")));
    let minutes = schedule["dtstart_tz"].as_f64().unwrap_or(0.0) as i64;
    let offset = format!(
        "{}{:02}:{:02}",
        if minutes < 0 { '-' } else { '+' },
        minutes.unsigned_abs() / 60,
        minutes.unsigned_abs() % 60
    );
    Ok(Rule::rrule(start.unwrap_or_default() + &rule).tz(offset))
}

/// RedBeat's `definition` for an entry. It fails if RedBeat would not fire the entry in the same
/// way.
pub(super) fn definition(entry: &Entry, settings: &RedBeat) -> Read<String> {
    let zone = &settings.tz;
    let Entry { name, task, args, options, rule, enabled, .. } = entry;
    let supported = Options {
        queue: options.queue.clone(),
        priority: options.priority,
        expires: options.expires,
        ..Options::new()
    };
    let plain = Entry {
        name: name.clone(),
        task: task.clone(),
        args: args.clone(),
        options: supported,
        rule: rule.clone(),
        ..Entry::default()
    };
    if plain.definition() != entry.definition() {
        return Err("RedBeat has no place for its options or policies".into());
    }
    let schedule = match rule {
        Rule { every: Some(every), .. } => {
            json!({"__type__": "interval", "every": every.as_secs_f64(), "relative": false})
        }
        Rule { cron: Some(line), .. } if rule.zone() == huey_cron::zone(zone) => {
            crontab_of(&huey_cron::plain(huey_cron::split_zone(line).1)?)
                .ok_or("a Celery crontab cannot express its rule")?
        }
        _ => return Err(format!("only an interval, or a cron rule in {zone}, can be moved")),
    };
    let args = args.as_ref().map_or("null", |args| args.get());
    let (args, kwargs) = match args.as_bytes().first() {
        Some(b'[') => (args, "{}"),
        Some(b'{') => ("[]", args),
        _ => ("[]", "{}"),
    };
    let priority = options.priority.map(|priority| convert_priority(priority, settings));
    let options = Options { priority, ..options.clone() };
    // The arguments are spliced in as text, so that no number is rounded.
    let rest = json!({"name": name, "task": task, "options": options, "schedule": schedule, "enabled": enabled}).to_string();
    Ok(format!("{{\"args\":{args},\"kwargs\":{kwargs},{}", &rest[1..]))
}

/// Converts a cron expression to Celery's crontab, unless it uses syntax that Celery lacks or reads
/// differently.
fn crontab_of(plain: &str) -> Option<Value> {
    let fields: [&str; 5] = plain.split(' ').collect::<Vec<_>>().try_into().ok()?;
    let [.., day, _, weekday] = fields;
    let means_both = day == "*" || weekday == "*" || weekday.starts_with('+');
    let is_simple = |item: &str| !item.contains('/') || item.contains(['*', '-']);
    let is_simple = plain.split([' ', ',']).all(is_simple) && !plain.contains(['l', 'w', '#', '?']);
    let fields = CRON_FIELDS
        .into_iter()
        .zip(fields)
        .map(|(name, text)| (name, text.trim_start_matches('+')));
    (means_both && is_simple && !weekday.contains('7'))
        .then(|| fields.chain([("__type__", "crontab")]).collect())
}
