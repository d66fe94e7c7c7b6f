//! Whole features built from the trait alone, each run by several consumers at once.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::subject::{Subject, eventually, finish, numbered, requeue, task};
use crate::{Capacity, Place, State, Stored, Txn};

/// Runs four consumers, which pass each task that they claim to `run`, until no task is left.
fn consume(s: &Subject<'_>, run: impl Fn(&Subject<'_>, Stored) + Sync) {
    s.race(4, |s, _| {
        eventually(|| {
            s.claim(2).tasks.into_iter().for_each(|stored| run(s, stored));
            State::ALL.iter().all(|state| s.count(*state) == 0).then_some(())
        });
    });
}

/// Commits `start` if the task has room on the line, and parks it there if not.
fn start_or_park(s: &Subject<'_>, stored: &Stored, limit: u32, start: Txn) -> bool {
    let id = &stored.task.id;
    let started = s.tries(start.if_token(id, stored.token).if_room("line", id, limit));
    if !started {
        s.apply(requeue(stored, Place::Line("line".into(), Capacity::Limit(limit))));
    }
    started
}

pub fn a_limit_holds_across_consumers(s: &Subject<'_>) {
    s.push(numbered(40), &Place::Now);
    let (running, most, ran) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(0));
    consume(s, |s, stored| {
        if start_or_park(s, &stored, 2, Txn::new().take("line", &stored.task.id, None)) {
            most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
            assert!(s.storage.holders("line").unwrap().len() <= 2);
            eventually(|| (most.load(SeqCst) >= 2).then_some(()));
            running.fetch_sub(1, SeqCst);
            ran.fetch_add(1, SeqCst);
            s.apply(finish(&stored));
        }
    });
    assert_eq!((ran.into_inner(), most.into_inner()), (40, 2));
    assert!(s.storage.holders("line").unwrap().is_empty());
}

pub fn a_rate_limit_holds_in_every_window(s: &Subject<'_>) {
    let (per_period, period) = (5, Duration::from_millis(150));
    s.push(numbered(22), &Place::Now);
    let starts = Mutex::new(Vec::new());
    consume(s, |s, stored| {
        // Starting a task replaces its permit with one that expires after a period. The stamp is a
        // task only because its due time records the storage's clock at that commit.
        let (id, stamp) = (&stored.task.id, format!("start of {}", stored.task.id));
        let start = Txn::new().release("line", id).take("line", format!("{id} ran"), Some(period));
        let shut = Place::Line("stamps".into(), Capacity::Limit(0));
        if start_or_park(s, &stored, per_period, start.push(task(&stamp), shut)) {
            let stamp = s.find(&stamp).unwrap();
            starts.lock().unwrap().push(stamp.due);
            s.apply(finish(&stored).and(finish(&stamp)));
        }
    });
    let mut starts = starts.into_inner().unwrap();
    starts.sort();
    assert_eq!(starts.len(), 22);
    for window in starts.windows(per_period as usize + 1) {
        assert!(window[per_period as usize].since(window[0]) >= period, "{window:?}");
    }
}

pub fn a_chord_calls_back_once(s: &Subject<'_>) {
    // Each member holds the gate shut until it is removed, however that comes about.
    let member = |txn: Txn, id: String| txn.take("chord", &id, None).push(task(&id), Place::Now);
    let callback = Txn::new().push(task("callback"), Place::Line("chord".into(), Capacity::Gate));
    s.push([""; 0], &Place::Now);
    s.apply(numbered(60).fold(callback, member));
    consume(s, |s, stored| {
        if stored.task.id == "callback" {
            assert_eq!(s.storage.scan("member/", "", 99).unwrap().len(), 60);
            s.apply(finish(&stored).add("callbacks", 1, None));
        } else {
            let done = finish(&stored).put(format!("member/{}", stored.task.id), "", None);
            s.commit(&[done.clone(), done]);
        }
    });
    assert_eq!(s.value("callbacks").unwrap(), "1");
}

pub fn a_staged_fan_out_starts_whole_or_not_at_all(s: &Subject<'_>) {
    for (stage, opened) in [("abandoned", false), ("opened", true)] {
        let staged = Place::Line(stage.into(), Capacity::Limit(0));
        let all: Vec<_> = numbered(30).collect();
        all.chunks(10).for_each(|chunk| s.push(chunk, &staged));
        assert!(s.claim(99).tasks.is_empty());
        if opened {
            s.apply(Txn::new().resize(stage, Capacity::Gate));
        } else {
            let left = s.storage.list(State::Parked, stage, None, 99).unwrap();
            s.apply(left.iter().map(finish).fold(Txn::new(), Txn::and));
        }
        assert_eq!(s.claim(99).tasks.len(), if opened { 30 } else { 0 });
        assert_eq!(s.count(State::Parked), 0);
    }
}
