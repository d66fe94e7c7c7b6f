//! Concurrent callers, each with its own connection. Their first calls also race to set up.

use super::subject::{HOUR, Subject, finish, numbered, requeue, task};
use crate::{CommitId, NewRecord, Place, State, Stored, Txn, Verdict};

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

/// Recovery takes a task away from a consumer just as that finishes the whole claim.
pub fn a_task_is_either_finished_or_taken_away(s: &Subject<'_>) {
    let mut finished = 0;
    let other = s.again();
    for round in 0..40 {
        s.push((0..120).map(|n| format!("01a2c00d-{round:04x}-7000-8000-{n:012x}")), &Place::Now);
        let tasks = s.claim(120).tasks;
        let contested = &tasks[round];
        let record = || Some(NewRecord { prefix: "done/", value: Vec::new(), ttl: HOUR });
        let finish = |it: &Stored| Txn::finish(&it.task.id, it.token, "count", record());
        let finishes = Vec::from_iter(tasks.iter().map(finish));
        let (verdicts, is_taken) = std::thread::scope(|scope| {
            let taking = scope.spawn(|| {
                // These reads vary the moment at which the two commits meet.
                (0..round % 4).for_each(|_| _ = other.now());
                other.tries(requeue(contested, Place::After(HOUR)))
            });
            (s.commit(&finishes), taking.join().unwrap())
        });
        let id = &contested.task.id;
        let has_record = s.value(&format!("done/{id}")).is_some();
        let is_finished = verdicts[round] == Verdict::Applied;
        assert_eq!([is_finished, has_record, s.find(id).is_none()], [!is_taken; 3]);
        finished += tasks.len() - usize::from(is_taken);
        assert_eq!((s.value("count").unwrap(), s.count(State::Claimed)), (finished.to_string(), 0));
    }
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
