//! Permits and admission.

use std::time::Duration;

use super::subject::{Subject, eventually, finish, ids, numbered, requeue, task};
use crate::{Capacity, Place, State, Task, Txn};

pub fn a_line_admits_in_order_as_permits_come_free(s: &Subject<'_>) {
    let line = Place::Line("line".into(), Capacity::Limit(1));
    let room = |holder| s.tries(Txn::new().if_room("line", holder, 1));
    assert!(room("anyone"));
    s.apply(Txn::new().take("line", "owner", None));
    assert!(room("owner") && !room("anyone"));
    s.push(["a", "b", "c"], &line);
    s.apply(Txn::new().push(Task { priority: 1, ..task("urgent") }, line.clone()));
    let shut = s.claim(9);
    assert_eq!((shut.tasks.len(), shut.next_due), (0, None));

    s.apply(Txn::new().release("line", "owner"));
    assert!(!room("anyone"), "nobody overtakes those who wait");
    let urgent = s.claim(9).tasks;
    assert_eq!(ids(&urgent), ["urgent"]);
    assert!(room("urgent"));

    // Parking on a second line keeps the permit of the first.
    s.apply(requeue(&urgent[0], Place::Line("second".into(), Capacity::Limit(1))));
    let urgent = s.claim(9).tasks;
    assert_eq!(
        (ids(&urgent), s.storage.holders("line").unwrap()),
        (vec!["urgent"], vec!["urgent".into()])
    );
    s.apply(finish(&urgent[0]));
    assert!(s.storage.holders("second").unwrap().is_empty());

    let a = s.claim(9).tasks;
    assert_eq!(ids(&a), ["a"]);
    s.apply(requeue(&a[0], Place::Now));
    assert_eq!(ids(&s.claim(9).tasks), ["a", "b"]);
    assert_eq!(s.storage.holders("line").unwrap(), ["b"]);
}

pub fn a_line_can_be_resized(s: &Subject<'_>) {
    s.push(numbered(6), &Place::Line("line".into(), Capacity::Limit(0)));
    assert!(s.claim(9).tasks.is_empty());
    s.apply(Txn::new().resize("line", Capacity::Limit(3)));
    let running = s.claim(9).tasks;
    assert_eq!(ids(&running), ["t0", "t1", "t2"]);
    s.apply(finish(&running[0]).resize("line", Capacity::Limit(2)));
    assert!(s.claim(9).tasks.is_empty());
    s.apply(finish(&running[1]));
    assert_eq!(ids(&s.claim(9).tasks), ["t3"]);
}

pub fn a_gate_opens_when_its_last_permit_expires(s: &Subject<'_>) {
    let (before, hold) = (s.now(), Duration::from_millis(300));
    s.apply(Txn::new().take("group", "short", Some(hold / 3)).take("group", "long", Some(hold)));
    s.push(numbered(1500), &Place::Line("group".into(), Capacity::Gate));
    let first = eventually(|| {
        let claimed = s.claim(1);
        assert!(claimed.next_due.is_some(), "a consumer must know when to look again");
        Some(claimed).filter(|claimed| !claimed.tasks.is_empty())
    });
    assert!(first.now >= before + hold);
    assert_eq!(s.claim(0).next_due, None);
    assert_eq!((s.count(State::Parked), s.count(State::Ready)), (0, 1499));
    assert!(s.storage.holders("group").unwrap().is_empty());
}
