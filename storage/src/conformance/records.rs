//! Compares a backend with the memory backend on the records of finished tasks, which a backend may
//! store in a way of its own.

use std::collections::HashSet;
use std::time::Duration;

use fastrand::Rng;

use super::model::{LINES, agree, everything, pick, without_times};
use super::subject::{HOUR, LEASE, Subject, task};
use crate::{Capacity, Claim, CommitId, NewRecord, Op, Part, Place, Storage, Stored, Token, Txn};

/// Records are named by a version 7 UUID, and a backend may group them by its time.
pub fn records_are_paged_and_swept_as_in_the_model(s: &Subject<'_>) {
    let model = crate::open("memory://", "model").unwrap();
    let both = [&*model, &*s.storage];
    let mut random = Rng::with_seed(2);
    let mut names = Vec::new();
    for n in 0..400 {
        let kind = pick(&mut random, ["a/", "b/", "b/", "b/c/"]);
        let (time, end) = (random.u16(..0x500), pick(&mut random, ["", "", "", "/x"]));
        names.push(format!("{kind}01a2c00d-{time:04x}-7000-8000-{n:012x}{end}"));
    }
    names.sort();
    for round in 0..12 {
        let mut txn = Txn::new();
        let ttl = pick(&mut random, [None, Some(HOUR), Some(Duration::ZERO)]);
        for name in
            names.iter().skip(random.usize(..=10 * round)).step_by(random.usize(1..=1 + round))
        {
            txn = if round % 4 == 3 {
                txn.delete(name)
            } else {
                txn.put(name, round.to_string(), ttl)
            };
        }
        agree(both, &round, |storage| storage.commit(CommitId::fresh(), &[txn.clone()]).unwrap());
        for _ in 0..10 {
            let mut part_of_a_name = || {
                let name = &names[random.usize(..names.len())];
                &name[..pick(&mut random, [0, 2, 12, 13, 14, 38]).min(name.len())]
            };
            let (first, second, limit) = (part_of_a_name(), part_of_a_name(), random.usize(1..200));
            agree(both, &(first, second, limit), |storage| {
                [storage.scan(first, second, limit), storage.scan_back(first, second, limit)]
                    .map(Result::unwrap)
            });
        }
        if round % 2 == 1 {
            agree(both, &round, |storage| {
                (0..20).map(|_| storage.sweep(30).unwrap()).sum::<usize>()
            });
        }
    }
}

/// A backend may have a faster way to apply a commit that only finishes tasks and stores records.
/// The backend gets most of these transactions in their compact form, and the model never does.
/// Each case runs a second time with those joined into one transaction.
pub fn many_tasks_finish_together_as_in_the_model(s: &Subject<'_>) {
    finish_together(s, 1);
}

/// A backend may remember where the tasks of a large claim are, and finish them without a look-up.
pub fn large_claims_finish_as_in_the_model(s: &Subject<'_>) {
    finish_together(s, 4);
}

/// `scale` multiplies the sizes of the claims and of the commits.
fn finish_together(s: &Subject<'_>, scale: usize) {
    let model = crate::open("memory://", "model").unwrap();
    let both = [&*model, &*s.storage];
    let commit = |context: &str, txns: &[Txn]| {
        let id = CommitId::fresh();
        let listed: Vec<_> = txns.iter().map(Txn::to_listed).collect();
        for _ in 0..2 {
            let expected = model.commit(id, &listed).unwrap();
            assert_eq!(s.storage.commit(id, txns).unwrap(), expected, "{context}");
        }
    };
    let cases = [
        "plain",
        "stale token",
        "twice",
        "old record",
        "permit",
        "chosen id",
        "long id",
        "unclaimed",
        "taken",
    ];
    let cases = [false, true].into_iter().flat_map(|is_joined| cases.map(|it| (is_joined, it)));
    for (round, (is_joined, case)) in cases.enumerate() {
        let uuid = |n: usize| format!("01a2c00d-{:04x}-7000-{n:04x}-{round:012x}", 200 * (n / 20));
        let mut ids: Vec<_> = (0..80 * scale).map(uuid).collect();
        ids.extend((case == "chosen id").then(|| "mine".into()));
        ids.extend((case == "long id").then(|| "é".repeat(23)));
        let mut txn = Txn::new().put(LEASE, "", Some(HOUR));
        txn = ids.iter().fold(txn, |txn, id| txn.push(task(id), Place::Now));
        let waiter = Place::Line(LINES[0].into(), Capacity::Limit(1));
        txn = match case {
            "old record" => txn.put(format!("k/{}", ids[7]), "old", None),
            "permit" => txn.take(LINES[0], &ids[7], None).push(task("waiter"), waiter),
            _ => txn,
        };
        commit(case, &[txn]);

        for max in [35, 8, if case == "unclaimed" { 33 } else { 99 }].map(|it| it * scale) {
            let queues = &[("q", max)];
            let claim = Claim { lease: LEASE, token: Token::fresh(), queues, max, max_bytes: 9 };
            agree(both, &case, |storage| without_times(storage.claim(&claim).unwrap().tasks));
        }
        let finish = |(n, id): (usize, &String)| {
            let current = model.find(&[id]).unwrap().remove(0).unwrap().token;
            let token = if case == "stale token" && n == 30 { Token::default() } else { current };
            let finish = |record| Txn::finish(id, token, ["count/0", "count/1"][n % 2], record);
            let value = n.to_string().into_bytes();
            match [Some(HOUR), Some(HOUR), None, Some(Duration::ZERO)][n / 5 % 4] {
                _ if n % 9 == 0 => finish(None),
                Some(ttl) => finish(Some(NewRecord { prefix: "k/", value, ttl })),
                None => finish(None).put(format!("k/{id}"), value, None),
            }
        };
        let mut txns: Vec<_> = ids.iter().enumerate().map(finish).collect();
        if case == "taken" {
            let Stored { task, token, .. } = model.find(&[&ids[3]]).unwrap().remove(0).unwrap();
            let requeue = [Txn::new().requeue(&task.id, token, "other", Place::Now, 0)];
            let id = CommitId::fresh();
            agree([&*model, &*s.again().storage], &case, |it| it.commit(id, &requeue).unwrap());
        }
        txns.extend((case == "twice").then(|| txns[3].clone()));
        Rng::with_seed(round as u64).shuffle(&mut txns);
        // In every other round, some tasks of the second commit have been finished by the first.
        for part in [0..36 * scale, 36 * scale - round % 2 * 2..txns.len()] {
            let name = format!("k/joined {}", part.start + round / 4);
            let mut txns = txns[part].to_vec();
            if is_joined {
                let mut seen = HashSet::new();
                let can_join = |txn: &mut Txn| {
                    txn.is_compact() && seen.insert(txn.guarded_task().map(|it| it.0.to_owned()))
                };
                let joined: Vec<_> = txns.extract_if(.., can_join).collect();
                let more = Txn::new().put(name, "value", None).add("count/left", -3, None);
                txns.push(Txn::finish_together(&joined, more.ops().to_vec()));
            }
            commit(case, &txns);
            agree(both, &case, everything);
            let ids: Vec<_> = ids.iter().map(String::as_str).collect();
            agree(both, &case, |it| {
                without_times(it.find(&ids).unwrap().into_iter().flatten().collect())
            });
        }
        agree(both, &case, |storage| storage.sweep(99 * scale).unwrap());
    }
}

/// A backend may keep in one row the records that a commit stores for tasks of the same millisecond.
pub fn records_stored_together_are_read_and_changed_as_in_the_model(s: &Subject<'_>) {
    let model = crate::open("memory://", "model").unwrap();
    let both = [&*model, &*s.storage];
    let commit = |step: usize, txns: &[Txn]| {
        let id = CommitId::fresh();
        agree(both, &(step, txns), |storage| storage.commit(id, txns).unwrap());
    };
    let mut random = Rng::with_seed(3);
    let id = |n: usize| format!("01a2c00d-{:04x}-7000-8000-{n:012x}", n / 100 * 0x80);
    let key =
        |random: &mut Rng| format!("{}{}", pick(random, ["a/", "b/"]), id(random.usize(..600)));
    commit(0, &[Txn::new().put(LEASE, "", Some(HOUR))]);

    for step in 0..24 {
        // The tasks of different steps interleave, and some have finished before.
        let numbers = (random.usize(..500)..600).step_by(random.usize(1..9));
        let ids = Vec::from_iter(numbers.take(random.usize(20..90)).map(id));
        commit(step, &Vec::from_iter(ids.iter().map(|id| Txn::new().push(task(id), Place::Now))));
        let (token, queues) = (Token::fresh(), &[("q", 99)]);
        let claim = Claim { lease: LEASE, token, queues, max: 99, max_bytes: 1 << 20 };
        agree(both, &step, |storage| without_times(storage.claim(&claim).unwrap().tasks));
        let prefix = pick(&mut random, ["a/", "b/"]);
        let ttl = pick(&mut random, [HOUR, HOUR, Duration::ZERO]);
        let value = vec![step as u8; pick(&mut random, [0, 1, 900])];
        let finish = |id: &String| {
            Txn::finish(id, token, "count", Some(NewRecord { prefix, value: value.clone(), ttl }))
        };
        commit(step, &Vec::from_iter(ids.iter().map(finish)));

        let changed = format!("{prefix}{}", ids[random.usize(..ids.len())]);
        let change = match step % 6 {
            0 => Txn::new().put(&changed, "new", None),
            1 => Txn::new().delete(&changed),
            2 => Txn::new().add(&changed, 5, None),
            3 => Txn::new().if_key(&changed, None).put("guarded", "", None),
            _ => Txn::new(),
        };
        commit(step, &[change]);

        let keys = Vec::from_iter((0..50).map(|_| key(&mut random)).chain([changed]));
        let keys = Vec::from_iter(keys.iter().map(String::as_str));
        agree(both, &step, |storage| storage.get(&keys).unwrap().values);
        for pair in keys.chunks_exact(2).take(6) {
            let [first, second] =
                [0, 1].map(|at| &pair[at][..pick(&mut random, [0, 2, 14, 15, 16, 38])]);
            let limit = random.usize(1..120);
            agree(both, &(step, first, second, limit), |storage| {
                [storage.scan(first, second, limit), storage.scan_back(first, second, limit)]
                    .map(Result::unwrap)
            });
        }
        agree(both, &step, |storage| exported_names(storage, prefix));
        if step % 4 == 3 {
            let sweep = |storage: &dyn Storage| [(); 12].map(|()| storage.sweep(37).unwrap());
            agree(both, &step, sweep);
        }
    }
}

/// The live keys with a prefix, as a copy of the storage finds them.
fn exported_names(storage: &dyn Storage, prefix: &str) -> Vec<String> {
    let mut names = Vec::new();
    let mut after = String::new();
    while let page @ [_, ..] =
        &storage.export(Part::Keys { prefix, after: &after, limit: 70 }).unwrap()[..]
    {
        for op in page {
            let Op::Put { key, ttl, .. } = op else { panic!("{op:?} is not a key") };
            after.clone_from(key);
            names.extend((*ttl != Some(Duration::ZERO)).then(|| key.clone()));
        }
    }
    names
}
