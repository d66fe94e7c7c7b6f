//! Keys, counters and wake-ups.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::task::Wake;
use std::time::Duration;

use super::subject::{HOUR, Subject, eventually, finish, numbered, task};
use crate::{Capacity, Place, State, Task, Topic, Txn};

pub fn keys_expire_and_are_swept(s: &Subject<'_>) {
    let brief = Some(Duration::from_millis(100));
    let txn = numbered(5).fold(Txn::new(), |txn, key| txn.put(key, "brief", brief));
    let txn = txn.put("t0", "for ever", None).put("t1", "long", Some(Duration::MAX));
    s.apply(txn.take("line", "holder", brief));
    eventually(|| s.value("t4").is_none().then_some(()));

    assert_eq!(s.storage.scan("t", "", 9).unwrap().len(), 2);
    assert!(s.storage.holders("line").unwrap().is_empty());
    s.apply(Txn::new().if_key("t4", None).put("t4", "again", Some(HOUR)));
    assert_eq!([1, 9, 9].map(|limit| s.storage.sweep(limit).unwrap()), [2, 1, 0]);
    assert_eq!(["t0", "t1", "t4"].map(|key| s.value(key).unwrap()), ["for ever", "long", "again"]);
}

pub fn keys_are_scanned_in_byte_order(s: &Subject<'_>) {
    let inside = ["a_/", "a_/B", "a_/a", "a_/a/1", "a_/é", "a_/\u{10ffff}!"];
    let outside = ["a", "a_", "a_0", "ab/x"];
    s.apply(inside.iter().chain(&outside).fold(Txn::new(), |txn, key| txn.put(*key, *key, None)));
    let expired = numbered(40).map(|name| format!("a_/C{name}"));
    s.apply(expired.fold(Txn::new(), |txn, key| txn.put(key, "", Some(Duration::ZERO))));

    let (mut seen, mut after) = (Vec::new(), String::new());
    while let page @ [.., (last, _)] = &s.storage.scan("a_/", &after, 2).unwrap()[..] {
        assert_eq!(page.len(), 2);
        seen.extend_from_slice(page);
        after.clone_from(last);
    }
    assert_eq!(seen, inside.map(|key| (key.to_owned(), key.as_bytes().to_vec())));

    let mut before = "a_0".to_owned();
    while let page @ [.., (last, _)] = &s.storage.scan_back("a_/", &before, 2).unwrap()[..] {
        assert_eq!(page, [(); 2].map(|()| seen.pop().unwrap()));
        before.clone_from(last);
    }
    assert_eq!(seen, []);
    assert_eq!(s.storage.scan_back("b", "a", 9).unwrap(), []);
}

pub fn counters_add_up(s: &Subject<'_>) {
    let add = |key: &str, amount| Txn::new().add(key, amount, None);
    s.apply(Txn::new().put("set", "40", None).put("junk", [0xff, 0, b'1'], None));
    s.apply(Txn::new().put("gone", "5", Some(Duration::ZERO)));
    s.commit(&[add("new", 5), add("new", -7), add("set", 2), add("junk", 1), add("gone", 1)]);
    s.commit(&[add("big", 999_999_999_999_990)]);
    s.commit(&[add("big", 9)]);
    let sums = ["new", "set", "junk", "gone", "big"].map(|key| s.value(key).unwrap());
    assert_eq!(sums, ["-2", "42", "1", "1", "999999999999999"]);
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, SeqCst);
    }
}

impl Wakes {
    /// Calls `cause` several times, and waits for a wake-up after each call. One wake-up would
    /// prove little, because a backend may wake its watchers a few times while it starts to listen.
    fn follow(&self, mut cause: impl FnMut(usize)) {
        for round in 0..8 {
            let before = self.0.load(SeqCst);
            cause(round);
            eventually(|| (self.0.load(SeqCst) > before).then_some(()));
        }
    }
}

pub fn watchers_are_woken_from_another_connection(s: &Subject<'_>) {
    let (other, work, key) = (s.again(), Arc::<Wakes>::default(), Arc::<Wakes>::default());
    s.push(numbered(8), &Place::Now);
    let holders = s.claim(8).tasks;
    s.apply(numbered(8).fold(Txn::new(), |txn, id| txn.take("line", id, None)));
    s.push(["parked"], &Place::Line("line".into(), Capacity::Gate));

    let _work = s.storage.watch(Topic::Work, work.clone().into());
    let _key = s.storage.watch(Topic::Key("result"), key.clone().into());
    work.follow(|round| other.apply(Txn::new().push(task(&round.to_string()), Place::Now)));
    work.follow(|round| other.apply(finish(&holders[round])));
    key.follow(|_| other.apply(Txn::new().put("result", "", None)));
    let crowd = || numbered(500).fold(Txn::new(), |txn, key| txn.put(key, "", None));
    key.follow(|_| other.apply(crowd().delete("result")));
}

/// A backend may split a long read into batches, limited in count or in bytes. The caller must
/// still get everything.
pub fn long_and_heavy_reads_are_whole(s: &Subject<'_>) {
    let park = |txn: Txn, id: String| {
        let line = Place::Line(format!("line {id}"), Capacity::Limit(0));
        txn.take("wide", &id, None).push(task(&id), line)
    };
    s.apply(numbered(2100).fold(Txn::new(), park));
    assert_eq!((s.count(State::Parked), s.storage.holders("wide").unwrap().len()), (2100, 2100));

    for id in numbered(5) {
        let heavy = Task { body: vec![7; 6 << 20], ..task(&format!("heavy {id}")) };
        s.apply(Txn::new().put(&heavy.id, heavy.body.clone(), None).push(heavy, Place::Now));
    }
    assert_eq!(s.storage.list(State::Ready, "q", None, 9).unwrap().len(), 5);
    assert_eq!(s.storage.scan("heavy", "", 9).unwrap().len(), 5);
}

pub fn a_sweep_of_large_records_stops_only_at_its_limit(s: &Subject<'_>) {
    for n in 0..6 {
        let key = format!("done/01a2c00d-0000-7000-8000-{n:012x}");
        s.apply(Txn::new().put(key, vec![0; 5 << 20], Some(Duration::ZERO)));
    }
    assert_eq!([5, 5].map(|limit| s.storage.sweep(limit).unwrap()), [5, 1]);
}
