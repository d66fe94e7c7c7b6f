//! Numbers and times as people read them, for tables and pages alike.

use std::time::SystemTime;

use huey::internal::{Curb, CurbKind};
use huey::{Origin, Record, TaskId};

pub(crate) fn number(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// `1 task`, `2,000 tasks`.
pub(crate) fn counted(count: u64, thing: &str) -> String {
    format!("{} {thing}{}", number(count), if count == 1 { "" } else { "s" })
}

/// Whole from ten up, and with one decimal below.
pub(crate) fn figure(value: f64) -> String {
    if value >= 9.95 {
        number(value.round() as u64)
    } else {
        format!("{value:.1}").replace(".0", "")
    }
}

pub(crate) fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.0005 { "<0.1%".into() } else { figure(share * 100.0) + "%" }
}

pub(crate) fn span(seconds: f64) -> String {
    let units = [
        (172_800.0, 86_400.0, "d"),
        (3600.0, 3600.0, "h"),
        (60.0, 60.0, "min"),
        (1.0, 1.0, "s"),
        (1e-3, 1e-3, "ms"),
    ];
    let (_, length, unit) =
        units.into_iter().find(|it| seconds >= it.0).unwrap_or((0.0, 1e-6, "µs"));
    format!("{} {unit}", figure(seconds / length))
}

/// `5 min ago`, or `in 2 h`.
pub(crate) fn relative(time: SystemTime) -> String {
    match time.elapsed().map(|it| it.as_secs()).map_err(|ahead| ahead.duration().as_secs()) {
        Ok(0) | Err(0) => "now".into(),
        Ok(seconds) => format!("{} ago", span(seconds as f64)),
        Err(seconds) => format!("in {}", span(seconds as f64)),
    }
}

/// RFC 3339 in UTC, to the second.
pub(crate) fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

/// At most `most` characters of it, and `…` for the rest.
pub(crate) fn clip(text: &str, most: usize) -> String {
    text.char_indices().nth(most).map_or(text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// The one time that says most of a task.
pub(crate) fn moment(record: &Record) -> SystemTime {
    record.finished.or(record.started).unwrap_or(record.due)
}

/// Its latest error, or else its arguments unless those are encrypted.
pub(crate) fn gist(record: &Record) -> String {
    let latest = record.attempts.last().and_then(|attempt| attempt.failure.as_ref());
    match (record.failure.as_ref().or(latest), &record.arguments) {
        (Some(failure), _) => format!("{failure:#}"),
        _ if record.encrypted => "(encrypted)".into(),
        (_, arguments) => arguments.as_ref().map_or("", |it| it.get()).into(),
    }
}

/// The workflow around a task: how each other task stands to it, and that task's id.
pub(crate) fn relatives(record: &Record) -> impl Iterator<Item = (&'static str, &TaskId)> {
    let parent = record.origin.iter().filter_map(|origin| match origin {
        Origin::Task(id) => Some(("parent", id)),
        _ => None,
    });
    parent
        .chain(record.next.iter().map(|id| ("next", id)))
        .chain(record.children.iter().map(|id| ("child", id)))
}

/// A limit's number, with its period if it is a rate.
pub(crate) fn allowance(curb: &Curb) -> String {
    let most = curb.limit.map_or("?".into(), |most| number(most.into()));
    let per = match curb.kind {
        CurbKind::Rate => format!("per {}", curb.period.map_or("period".into(), span)),
        _ => "at once".into(),
    };
    format!("{most} {per}{}", if curb.is_set { " (changed)" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short() {
        let spans = [0.000_012, 0.0123, 1.0, 1.26, 90.0, 86_400.0, 1e6].map(span);
        assert_eq!(spans, ["12 µs", "12 ms", "1 s", "1.3 s", "1.5 min", "24 h", "12 d"]);
        assert_eq!([0.0, 0.0001, 0.025, 1.0].map(percent), ["0%", "<0.1%", "2.5%", "100%"]);
        assert_eq!(
            [clip("äöü", 2), clip("äö", 2), counted(2000, "task")],
            ["äö…", "äö", "2,000 tasks"]
        );
    }
}
