//! Periodic tasks. A tick is a push guarded by the time of the last tick, so however many
//! schedulers try, one of them enqueues it.

use std::fmt;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use huey_storage::{Time, Txn};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::registry::Definition;
use crate::{Call, Error, Huey, Result, keys};

/// How long past its next tick an entry's key stays, so that one removed from the code goes away.
const MEMORY: Duration = Duration::from_secs(30 * 24 * 3600);

/// A period as `#[task]` was given it.
#[derive(Debug, Clone, Copy)]
pub enum Period {
    /// An expression and a zone.
    Cron(&'static str, &'static str),
    Every(Duration),
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cron(expression, zone) => write!(f, "cron {expression}, {zone}"),
            Self::Every(every) => write!(f, "every {every:?}"),
        }
    }
}

enum Rule {
    Cron(Box<Cron>, TimeZone),
    Every(Duration),
}

/// A periodic task.
pub struct Entry {
    pub task: &'static str,
    /// The key that holds the time of its last tick.
    pub key: String,
    rule: Rule,
}

impl Rule {
    fn new(period: Period) -> Result<Self, String> {
        let (expression, zone) = match period {
            Period::Cron(expression, zone) => (expression, zone),
            Period::Every(every) if every.as_secs() > 0 => return Ok(Self::Every(every)),
            Period::Every(_) => return Err("`every` must be at least one second".into()),
        };
        let zone = TimeZone::get(zone).map_err(|_| format!("there is no time zone {zone:?}"))?;
        let parser = CronParser::builder().year(Year::Disallowed).sloppy_ranges(true);
        let cron = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(expression);
        let cron = cron.map_err(|error| format!("cron {expression:?}: {error}"))?;
        let rule = Self::Cron(Box::new(cron), zone);
        rule.next(Time::now()).ok_or_else(|| format!("cron {expression:?} never fires"))?;
        Ok(rule)
    }

    /// The first tick after one at `last`.
    fn next(&self, last: Time) -> Option<Time> {
        match self {
            Self::Every(every) => Some(last + *every),
            Self::Cron(cron, zone) => {
                let last = Timestamp::from_second(last.micros() / 1_000_000).ok()?;
                let next =
                    cron.find_next_occurrence(&last.to_zoned_datetime(zone.clone()), false).ok()?;
                Some(next.timestamp().as_microsecond().into())
            }
        }
    }

    /// What to remember as the last tick when `tick` fires at `now`. Any missed between the two
    /// are passed over, and an interval keeps its phase.
    fn caught_up(&self, tick: Time, now: Time) -> Time {
        match self {
            Self::Cron(..) => now,
            Self::Every(every) => {
                let into_period = now.since(tick).as_micros() % every.as_micros();
                (now.micros() - into_period as i64).into()
            }
        }
    }
}

impl Entry {
    /// The entries of an instance's periodic tasks.
    pub fn all(huey: &Huey) -> Result<Vec<Self>> {
        let entry = |task: &Definition, period| match Rule::new(period) {
            Ok(rule) => Ok(Self { task: task.name, key: [keys::TICKS, task.name].concat(), rule }),
            Err(why) => Err(Error::Invalid(format!("task {}: {why}", task.name))),
        };
        huey.registry().tasks().iter().filter_map(|task| Some(entry(task, task.period?))).collect()
    }

    /// Given the key's value, what to commit now, and when the next tick is after that.
    pub fn advance(
        &self,
        huey: &Huey,
        seen: Option<Vec<u8>>,
        now: Time,
    ) -> Result<(Option<Txn>, Time)> {
        let next = |last| self.rule.next(last).unwrap_or(Time::MAX);
        let last = seen.as_deref().and_then(|it| str::from_utf8(it).ok()?.parse::<i64>().ok());
        let (last, push) = match last.map(|last| next(last.into())) {
            Some(tick) if tick > now => return Ok((None, tick)),
            Some(tick) => {
                let call = Call::<()>::named(self.task, ());
                (self.rule.caught_up(tick, now), huey.push(call.draft)?.1)
            }
            None => (now, Txn::new()),
        };
        let ttl = Some(next(last).since(now) + MEMORY);
        let remember =
            Txn::new().if_key(&self.key, seen).put(&self.key, last.micros().to_string(), ttl);
        Ok((Some(remember.and(push)), next(last)))
    }
}
