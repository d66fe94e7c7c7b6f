//! Concurrent callers, each with its own connection. Their first calls also race to set up.

use super::subject::{Subject, finish, numbered, task};
use crate::{CommitId, Place, State, Txn, Verdict};

pub fn racing_claims_share_no_task(s: &Subject<'_>) {
    s.push(numbered(2000), &Place::Now);
    let taken = s.race(6, |s, _| {
        let mut taken = Vec::new();
        while let tasks @ [_, ..] = &s.claim(37).tasks[..] {
            let verdicts = s.commit(&tasks.iter().map(finish).collect::<Vec<_>>());
            assert!(verdicts.iter().all(|verdict| *verdict == Verdict::Applied));
            taken.extend(tasks.iter().map(|stored| stored.task.id.clone()));
        }
        taken
    });
    let (mut taken, mut all) = (taken.concat(), numbered(2000).collect::<Vec<_>>());
    taken.sort();
    all.sort();
    assert_eq!(taken, all);
}

pub fn one_of_many_racers_finds_a_key_absent(s: &Subject<'_>) {
    let wins = s.race(8, |s, racer| {
        let unique = |key: String| {
            let txn = Txn::new().if_key(&key, None).put(&key, "", None);
            txn.push(task(&format!("{key} by {racer}")), Place::Now)
        };
        numbered(25).filter(|key| s.tries(unique(key.clone()))).count()
    });
    assert_eq!((wins.iter().sum::<usize>(), s.count(State::Ready)), (25, 25));
}

pub fn racing_transactions_are_serialisable(s: &Subject<'_>) {
    // Write skew: each of a pair writes its own key only if the other's is absent.
    let wins = s.race(2, |s, me| {
        let skew = |round: &str| {
            let txn = Txn::new().if_key(format!("{round}/{}", 1 - me), None);
            txn.put(format!("{round}/{me}"), "", None)
        };
        numbered(50).filter(|round| s.tries(skew(round))).count()
    });
    assert_eq!(wins.iter().sum::<usize>(), 50);

    // Lost updates, with two keys written in opposite orders.
    s.race(4, |s, racer| {
        let [first, second] = if racer % 2 == 0 { ["a", "b"] } else { ["b", "a"] };
        let mut done = 0;
        while done < 15 {
            let old = s.value(first);
            let new = (old.as_ref().map_or(0, |old| old.parse().unwrap()) + 1).to_string();
            let txn = Txn::new().if_key(first, old.map(Into::into)).put(first, &*new, None);
            done += i32::from(s.tries(txn.put(second, new, None).add("sum", 1, None)));
        }
    });
    assert_eq!(["a", "b", "sum"].map(|key| s.value(key).unwrap()), ["60"; 3]);
}

pub fn a_commit_raced_by_its_own_copy_applies_once(s: &Subject<'_>) {
    let commits: Vec<_> = (0..25).map(|_| CommitId::fresh()).collect();
    s.race(3, |s, _| {
        for (id, key) in commits.iter().zip(numbered(25)) {
            let txn = Txn::new().if_key(&key, None).put(key, "", None).add("count", 1, None);
            assert_eq!(s.storage.commit(*id, &[txn]).unwrap(), [Verdict::Applied]);
        }
    });
    assert_eq!(s.value("count").unwrap(), "25");
}
