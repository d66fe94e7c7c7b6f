//! Atomicity, order within a batch, sending a commit again, and the limits.

use super::subject::{HOUR, Subject, finish, ids, numbered, refused, task};
use crate::{Capacity, Claim, CommitId, ErrorKind, Place, State, Task, Txn, Verdict};

pub fn a_refused_transaction_changes_nothing(s: &Subject<'_>) {
    s.push(["held"], &Place::Now);
    s.apply(Txn::new().put("kept", "old", None).put("empty", "", None));
    let held = s.claim(1).tasks.remove(0);
    let txn = finish(&held).if_key("kept", None).if_key("absent", Some("x".into()));
    let txn = txn.push(task("new"), Place::Now).delete("kept").put("new", "", None);
    let verdicts = s.commit(&[
        txn.add("count", 1, None).take("line", "holder", None),
        Txn::new().if_key("empty", None),
        Txn::new().if_key("absent", Some(Vec::new())),
    ]);
    assert_eq!(verdicts, [refused(1, Some("old")), refused(0, Some("")), refused(0, None)]);
    assert_eq!((s.find("held"), s.find("new")), (Some(held), None));
    let keys = s.storage.scan("", "", 10).unwrap();
    assert_eq!(keys.iter().map(|it| &it.0).collect::<Vec<_>>(), ["empty", "kept", "lease"]);
    assert!(s.storage.holders("line").unwrap().is_empty());
}

pub fn a_batch_runs_as_if_in_order(s: &Subject<'_>) {
    let unique = |id| Txn::new().if_key("unique", None).put("unique", id, None);
    let unique = |id| unique(id).push(task(id), Place::Now);
    s.push([""; 0], &Place::Now);
    let verdicts = s.commit(&[
        unique("a"),
        unique("b"),
        Txn::new().if_key("unique", Some("a".into())).delete("unique"),
        Txn::new().push(task("c"), Place::Now),
        unique("d"),
        Txn::new().push(task("e"), Place::Now),
    ]);
    let failed: Vec<_> =
        verdicts.iter().enumerate().filter(|it| *it.1 != Verdict::Applied).collect();
    assert_eq!(failed, [(1, &refused(0, Some("a")))]);
    assert_eq!(ids(&s.claim(9).tasks), ["a", "c", "d", "e"]);
}

pub fn a_commit_sent_again_gets_its_first_answer(s: &Subject<'_>) {
    s.push([""; 0], &Place::Now);
    s.apply(Txn::new().put("key", "first", None));
    let id = CommitId::fresh();
    let txns = [
        Txn::new().push(task("t"), Place::Now).add("count", 1, None),
        Txn::new().if_key("key", None).add("count", 10, None),
    ];
    let first = s.storage.commit(id, &txns).unwrap();
    assert_eq!(first, [Verdict::Applied, refused(0, Some("first"))]);

    // By the time it is sent again the task has run, and the guard would hold.
    s.apply(finish(&s.claim(1).tasks[0]).delete("key"));
    s.storage.sweep(100).unwrap();
    assert_eq!(s.again().storage.commit(id, &txns).unwrap(), first);
    assert_eq!((s.find("t"), s.value("count").unwrap().as_str()), (None, "1"));
    assert_eq!(s.storage.commit(id.next(), &txns).unwrap(), [Verdict::Applied, Verdict::Applied]);
    assert_eq!(s.storage.commit(id.next(), &txns).unwrap(), [Verdict::Applied, Verdict::Applied]);
    assert_eq!(s.value("count").unwrap(), "12");

    // A commit is recognised by its id alone, whatever transactions it holds. The queue relies on
    // this to learn whether a commit that failed has been applied.
    let (id, probe) = (id.next(), [Txn::new(), Txn::new(), Txn::new().if_key("count", None)]);
    assert!(!s.storage.commit(id, &probe).unwrap().contains(&refused(0, Some("12"))));
    assert_eq!(s.storage.commit(id.next(), &probe).unwrap()[2], refused(0, Some("12")));
    let _ = s.storage.commit(id.next(), &txns);
    assert_eq!(s.value("count").unwrap(), "12");
}

/// A backend may have a fast path for commits that only push, which must keep the same rules.
pub fn plain_pushes_keep_every_rule(s: &Subject<'_>) {
    s.push([""; 0], &Place::Now);
    let push = |id: String| Txn::new().push(task(&id), Place::Now);
    for count in [1, 50] {
        let (id, txns) = (CommitId::fresh().next(), Vec::from_iter(numbered(count).map(push)));
        assert_eq!(s.storage.commit(id, &txns).unwrap(), vec![Verdict::Applied; count]);
        let first = s.find("t0").unwrap();
        assert_eq!((first.token, first.strikes), (id.token(), 0));

        // Pushing an id that is already stored leaves that task unchanged, and does not stop the
        // other pushes.
        s.commit(&txns);
        s.commit(&Vec::from_iter(numbered(count + 1).map(push)));
        assert_eq!(s.find("t0"), Some(first));
        let claimed = s.claim(99).tasks;
        assert_eq!(ids(&claimed), Vec::from_iter(numbered(count + 1)));
        s.commit(&Vec::from_iter(claimed.iter().map(finish)));

        assert_eq!(s.storage.commit(id, &txns).unwrap(), vec![Verdict::Applied; count]);
        let overtaken = s.storage.commit(CommitId { number: 1, ..id }, &txns);
        assert_eq!(overtaken.unwrap_err().kind(), ErrorKind::Invalid);
        assert_eq!(State::ALL.map(|state| s.count(state)), [0; 4]);
    }
}

pub fn a_commit_overtaken_by_the_next_changes_nothing(s: &Subject<'_>) {
    let (id, add) = (CommitId::fresh(), [Txn::new().add("count", 1, None)]);
    s.storage.commit(id.next(), &add).unwrap();
    assert_eq!(s.storage.commit(id, &add).unwrap_err().kind(), ErrorKind::Invalid);
    assert_eq!(s.value("count").unwrap(), "1");
}

pub fn a_commit_past_the_limits_is_refused_whole(s: &Subject<'_>) {
    let too_many = (0..Txn::MAX_OPS).fold(Txn::new(), |txn, _| txn.add("count", 1, None));
    let too_large = Task { body: vec![0; Txn::MAX_BYTES + 1], ..task("t") };
    for wrong in [
        too_many,
        Txn::new().push(too_large, Place::Now),
        Txn::new().put("k".repeat(Txn::MAX_NAME + 1), "", None),
        Txn::new().push(task("t"), Place::Line("a\0b".into(), Capacity::Gate)),
    ] {
        let txns = [Txn::new().add("count", 1, None), wrong];
        let error = s.storage.commit(CommitId::fresh(), &txns).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    }
    assert_eq!(s.value("count"), None);
}

pub fn the_largest_commit_goes_through(s: &Subject<'_>) {
    let mut random = fastrand::Rng::with_seed(1);
    let mut long = || (0..Txn::MAX_NAME).map(|_| random.alphanumeric()).collect::<String>();
    let line = Place::Line(long(), Capacity::Limit(0));
    s.apply(Txn::new().push(task(&long()), line).take(long(), long(), None).put(long(), "", None));

    let half = Txn::MAX_OPS / 2;
    let each = |id: String| Txn::new().push(task(&id), Place::Now).put(id, "x", Some(HOUR));
    assert_eq!(
        s.commit(&numbered(half).map(each).collect::<Vec<_>>()),
        vec![Verdict::Applied; half]
    );
    assert_eq!(
        s.storage.scan("t", "", usize::MAX).unwrap().iter().filter(|it| it.1 == b"x").count(),
        half
    );
    s.push([""; 0], &Place::Now);
    assert_eq!(s.claim(usize::MAX).tasks.len(), Claim::MAX);
    let rest = s.storage.list(State::Ready, "q", None, usize::MAX).unwrap();
    assert_eq!(rest.len(), half - Claim::MAX);
    s.apply(rest.iter().map(finish).fold(Txn::new(), Txn::and));
    assert_eq!(s.count(State::Ready), 0);
}

pub fn two_instances_never_meet(s: &Subject<'_>) {
    let other = Subject::named(s.open, format!("{}-2", s.instance));
    for (subject, word) in [(s, "mine"), (&other, "theirs")] {
        subject.push(["same id"], &Place::Now);
        subject.apply(Txn::new().if_key("key", None).put("key", word, None));
        subject.apply(Txn::new().if_room("line", word, 1).take("line", word, None));
    }
    s.apply(finish(&s.claim(9).tasks[0]).delete("key"));
    assert!(s.claim(9).waiting.is_empty());
    assert_eq!(s.storage.scan("k", "", 9).unwrap(), []);
    assert_eq!(s.storage.scan("", "", 9).unwrap().len(), 1);
    assert_eq!(other.value("key").unwrap(), "theirs");
    assert_eq!(other.storage.holders("line").unwrap(), ["theirs"]);
    assert_eq!(ids(&other.claim(9).tasks), ["same id"]);
}
