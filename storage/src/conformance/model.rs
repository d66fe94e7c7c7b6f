//! Applies seeded random commits to a backend and to the memory backend, and compares the two. The
//! commits use so few names that they often collide. Every time in them is long past or far ahead,
//! so that the two clocks cannot disagree.

use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;

use super::subject::{HOUR, LEASE, Subject, numbered, task};
use crate::{
    Capacity, Claim, CommitId, Op, Part, Place, State, Storage, Stored, Task, Time, Token, Txn,
};

const IDS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
/// The last ones are named as records are, which a backend may store in a way of its own.
const KEYS: [&str; 5] = [
    "k1",
    "k/01a2c00d-0000-7000-8000-000000000001/k",
    "k/01a2c00d-0000-7000-8000-000000000001",
    "k/01a2c00d-0001-7000-8000-000000000002",
    "k/01a2c00d-0100-7000-8000-000000000003",
];
pub(super) const LINES: [&str; 2] = ["l1", "l2"];
const QUEUES: [&str; 2] = ["q1", "q2"];
const VALUES: [&str; 4] = ["", "1", "2", "text"];

pub fn random_transactions_match_the_model(s: &Subject<'_>) {
    for seed in 0..6 {
        let subject = Subject::new(s.open);
        let model = crate::open("memory://", "model").unwrap();
        let both = [&*model, &*subject.storage];
        let mut id = CommitId::fresh();
        let lease = [Txn::new().put(LEASE, "", Some(HOUR))];
        agree(both, &"the lease", |storage| storage.commit(id, &lease).unwrap());
        let mut random = Rng::with_seed(seed);
        for step in 0..70 {
            id = id.next();
            let mut generator =
                TxnGenerator { random: &mut random, model: &*model, commit: id.token() };
            let txns: Vec<_> = (0..generator.random.usize(1..8)).map(|_| generator.txn()).collect();
            let context = (seed, step, &txns);
            agree(both, &context, |storage| storage.commit(id, &txns).unwrap());
            if random.u8(..3) == 0 {
                agree(both, &context, everything);
                let queues = [(pick(&mut random, QUEUES), 1), (pick(&mut random, QUEUES), 9)];
                let (max, max_bytes) = (random.usize(..4), random.usize(1..9));
                let claim =
                    Claim { lease: LEASE, token: Token::fresh(), queues: &queues, max, max_bytes };
                agree(both, &context, |storage| {
                    let claimed = storage.claim(&claim).unwrap();
                    (without_times(claimed.tasks), claimed.waiting, claimed.next_due.is_some())
                });
            }
            agree(both, &context, everything);
        }
    }
}

/// A backend may store tasks that arrived together as one row, and a claim's tasks as another.
pub fn tasks_of_one_batch_move_apart_as_in_the_model(s: &Subject<'_>) {
    let model = crate::open("memory://", "model").unwrap();
    let both = [&*model, &*s.storage];
    let mut random = Rng::with_seed(1);
    let ids: Vec<_> = numbered(150).collect();
    let ids: Vec<_> = ids.iter().map(String::as_str).collect();
    for step in 0..60 {
        let id = CommitId::fresh();
        let mut generator =
            TxnGenerator { random: &mut random, model: &*model, commit: id.token() };
        let (place, action) =
            (generator.place(), if step == 0 { 0 } else { generator.random.u8(..5) });
        let (from, stride) = (random.usize(..=step.min(100)), random.usize(1..=1 + step % 3));
        let chosen = &ids[from..][..random.usize(1..=ids.len() - from)];
        let mut txns = vec![Txn::new().put(LEASE, "", Some(HOUR))];
        for (&name, stored) in chosen.iter().zip(model.find(chosen).unwrap()).step_by(stride) {
            let token = stored.filter(|_| step % 4 > 0 || random.u8(..9) > 0).map(|it| it.token);
            txns.push(match (action, token.unwrap_or_default()) {
                (0 | 1, _) => Txn::new().push(Task { body: vec![0], ..task(name) }, place.clone()),
                (2, token) => Txn::new().remove(name, token),
                (3, token) => Txn::new().requeue(name, token, "q", place.clone(), 1),
                (_, token) => Txn::new().rewrite(name, token, vec![0; random.usize(..4)]),
            });
        }
        agree(both, &step, |storage| storage.commit(id, &txns).unwrap());
        let (max, max_bytes) = (random.usize(..70), random.usize(1..90));
        let claim =
            Claim { lease: LEASE, token: Token::fresh(), queues: &[("q", 99)], max, max_bytes };
        agree(both, &step, |storage| without_times(storage.claim(&claim).unwrap().tasks));
        agree(both, &step, everything);
        agree(both, &step, |storage| {
            without_times(storage.find(&ids).unwrap().into_iter().flatten().collect())
        });
    }
}

pub(super) fn agree<T: PartialEq + Debug>(
    [model, subject]: [&dyn Storage; 2],
    context: &dyn Debug,
    ask: impl Fn(&dyn Storage) -> T,
) {
    assert_eq!(ask(subject), ask(model), "after seed, step and batch {context:#?}");
}

pub(super) fn everything(storage: &dyn Storage) -> impl PartialEq + Debug + use<> {
    let lists = State::ALL.map(|state| {
        let counts = storage.counts(state).unwrap();
        let list = |(place, _): &(String, u64)| {
            let place = if state == State::Scheduled { "" } else { place };
            let mut tasks = without_times(storage.list(state, place, None, 9999).unwrap());
            if state == State::Claimed {
                tasks.sort_by(|a, b| a.task.id.cmp(&b.task.id));
            }
            tasks
        };
        (counts.iter().map(list).collect::<Vec<_>>(), counts)
    });
    (
        lists,
        storage.scan("", "", 99).unwrap(),
        LINES.map(|line| storage.holders(line).unwrap()),
        exported(storage),
    )
}

/// Exports the live keys, permits and lines, in small pages. Each remaining time to live is replaced
/// by an hour, so that two backends can be compared.
fn exported(storage: &dyn Storage) -> Vec<Op> {
    let mut all = Vec::new();
    let mut part = Some(Part::Keys { prefix: "k", after: "", limit: 2 });
    let mut last;
    while let Some(asked) = part {
        let page = storage.export(asked).unwrap();
        let was_keys = matches!(asked, Part::Keys { .. });
        last = page.last().cloned();
        all.extend(page);
        part = match &last {
            Some(Op::Put { key, .. }) => {
                Some(Part::Keys { prefix: "k", after: key, limit: 2.max(all.len() / 8) })
            }
            Some(Op::Take { line, holder, .. }) => {
                Some(Part::Permits { after: (holder, line), limit: 2 })
            }
            _ => was_keys.then_some(Part::Permits { after: ("", ""), limit: 2 }),
        };
    }
    all.retain_mut(|op| {
        let (Op::Put { ttl: Some(ttl), .. } | Op::Take { ttl: Some(ttl), .. }) = op else {
            return true;
        };
        assert!(ttl.is_zero() || (HOUR / 2..=HOUR).contains(ttl), "{ttl:?} left of an hour");
        !std::mem::replace(ttl, HOUR).is_zero()
    });
    for (line, _) in storage.counts(State::Parked).unwrap() {
        all.extend(storage.export(Part::Lines(&[&line])).unwrap());
    }
    all
}

/// Clears the fields that depend on the clock or on how a backend numbers arrivals.
pub(super) fn without_times(tasks: Vec<Stored>) -> Vec<Stored> {
    tasks.into_iter().map(|stored| Stored { arrival: 0, due: Time::ZERO, ..stored }).collect()
}

pub(super) fn pick<T: Copy, const N: usize>(random: &mut Rng, from: [T; N]) -> T {
    from[random.usize(..N)]
}

struct TxnGenerator<'a> {
    random: &'a mut Rng,
    model: &'a dyn Storage,
    commit: Token,
}

impl TxnGenerator<'_> {
    fn txn(&mut self) -> Txn {
        (0..self.random.usize(1..5)).fold(Txn::new(), |txn, _| self.extend(txn))
    }

    fn extend(&mut self, txn: Txn) -> Txn {
        let (place, capacity) = (self.place(), self.capacity());
        let random = &mut *self.random;
        let (id, key, line) = (pick(random, IDS), pick(random, KEYS), pick(random, LINES));
        let (queue, value) = (pick(random, QUEUES), pick(random, VALUES));
        let ttl = pick(random, [None, None, Some(HOUR), Some(Duration::ZERO)]);
        // This is usually the task's current token. Otherwise it is the token that an earlier
        // transaction of this commit would give the task.
        let current = self.model.find(&[id]).unwrap().remove(0).filter(|_| random.u8(..5) > 0);
        let token = current.map_or(self.commit, |stored| stored.token);
        match random.u8(..18) {
            0..4 => {
                let (id, name, queue, group) = (id.into(), key.into(), queue.into(), line.into());
                let (priority, body) = (random.i32(-1..2), value.into());
                txn.push(Task { id, name, queue, group, priority, body }, place)
            }
            4..6 => txn.remove(id, token),
            6..8 => txn.requeue(id, token, queue, place, random.u32(..3)),
            8 => txn.if_key(key, random.bool().then(|| value.into())),
            9 => txn.if_room(line, id, random.u32(..4)),
            10 => txn.put(key, value, ttl),
            11 => txn.delete(key),
            12 => txn.add(key, random.i64(-1..3), ttl),
            13 => txn.take(line, id, ttl),
            14..16 => txn.release(line, id),
            16 => txn.rewrite(id, token, value.into()),
            _ => txn.resize(line, capacity),
        }
    }

    fn place(&mut self) -> Place {
        match self.random.u8(..9) {
            0 => Place::At(Time::from(self.random.i64(0..9))),
            1 => Place::At(Time::from(Time::MAX.micros() - self.random.i64(1..3))),
            2 => Place::After(pick(self.random, [Duration::ZERO, HOUR])),
            3..6 => Place::Line(pick(self.random, LINES).into(), self.capacity()),
            _ => Place::Now,
        }
    }

    fn capacity(&mut self) -> Capacity {
        self.random.u32(..5).checked_sub(1).map_or(Capacity::Gate, Capacity::Limit)
    }
}
