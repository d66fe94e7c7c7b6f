//! Enqueues the calls that found their unique key taken. The calls of concurrent callers are
//! handled together, with one transaction for each key.

use std::collections::HashMap;

use huey_storage::{Txn, Verdict};

use super::{Plan, Receipt};
use crate::flow::Merge;
use crate::link::batcher::{Pending, Reply, reply};
use crate::{Huey, Result};

/// A call whose unique key is taken.
pub(crate) struct Duplicate {
    huey: Huey,
    plan: Plan,
    key: String,
    /// The key's value, as read at some time after the call was made.
    found: Option<Vec<u8>>,
    reply: Reply<Result<(Plan, Receipt)>>,
}

/// The calls with one key, and what becomes of each if their transaction is applied.
struct Group {
    calls: Vec<(Duplicate, Receipt)>,
    /// The transaction starts with so many guards on the chosen id of the call that takes the key.
    id_guards: usize,
}

impl Duplicate {
    pub(super) fn new(
        huey: &Huey,
        plan: Plan,
        found: Option<Vec<u8>>,
    ) -> (Self, Pending<Result<(Plan, Receipt)>>) {
        let key = plan.unique.as_ref().map(|(held, _)| held.key()).unwrap_or_default();
        let (reply, receipt) = reply();
        (Self { huey: huey.clone(), plan, key, found, reply }, receipt)
    }

    pub(crate) fn answer_all(mut calls: Vec<Self>) {
        let Some(huey) = calls.first().map(|call| call.huey.clone()) else { return };
        // A round leaves only the calls whose key or holder someone else has changed meanwhile.
        while !calls.is_empty() {
            round(&huey, &mut calls);
            let keys: Vec<_> = calls.iter().map(|call| &call.key).collect();
            match huey.producer.get(&keys) {
                Ok(values) => calls.iter_mut().zip(values).for_each(|(call, it)| call.found = it),
                Err(error) => return fail(calls, &error.into()),
            }
        }
    }
}

fn fail(calls: impl IntoIterator<Item = Duplicate>, error: &crate::Error) {
    calls.into_iter().for_each(|call| call.reply.send(Err(error.clone())));
}

/// Answers the calls, and leaves those that must be tried again.
fn round(huey: &Huey, calls: &mut Vec<Duplicate>) {
    let (mut places, mut by_key) = (HashMap::new(), Vec::<Vec<Duplicate>>::new());
    for call in calls.drain(..) {
        let place = *places.entry((call.key.clone(), call.found.clone())).or_insert(by_key.len());
        by_key.resize_with(by_key.len().max(place + 1), Vec::new);
        by_key[place].push(call);
    }
    let found = by_key.iter().map(|calls| calls[0].found.clone()).collect();
    let merges = match Merge::read_all(huey, &huey.producer, found) {
        Ok(merges) => merges,
        Err(error) => return fail(by_key.into_iter().flatten(), &error),
    };
    let (mut txns, mut groups) = (Vec::new(), Vec::new());
    for (txn, group) in by_key.into_iter().zip(merges).map(|(calls, it)| decide(calls, it)) {
        if txn == Txn::new() {
            group.answer();
        } else {
            txns.push(txn);
            groups.push(group);
        }
    }
    let answers = huey.producer.commit_each(&txns, &mut huey.producer.patiently());
    for (group, answer) in groups.into_iter().zip(answers) {
        match answer {
            Ok(Verdict::Applied) => group.answer(),
            Ok(Verdict::Refused { guard, .. }) => {
                for (call, receipt) in group.calls {
                    if guard < group.id_guards && !receipt.is_duplicate {
                        let receipt = call.plan.duplicate();
                        call.reply.send(Ok((call.plan, receipt)));
                    } else {
                        calls.push(call);
                    }
                }
            }
            Err(why) => {
                let error = huey.producer.gave_up(why.into()).into();
                fail(group.calls.into_iter().map(|(call, _)| call), &error);
            }
        }
    }
}

fn decide(calls: Vec<Duplicate>, mut merge: Merge<'_>) -> (Txn, Group) {
    let mut if_id_unused = Txn::new();
    let mut add = |call: Duplicate| {
        let (plan, unique) = (&call.plan, call.plan.unique.as_ref());
        let first =
            unique.and_then(|(held, options)| merge.add(plan.main().clone(), held, options));
        let receipt = match first {
            Some(first) => Receipt { id: first.into(), is_duplicate: true },
            None => {
                if_id_unused = plan.chosen();
                plan.receipt()
            }
        };
        (call, receipt)
    };
    let calls = calls.into_iter().map(&mut add).collect();
    let id_guards = if_id_unused.guards().len();
    (if_id_unused.and(merge.finish()), Group { calls, id_guards })
}

impl Group {
    fn answer(self) {
        self.calls.into_iter().for_each(|(call, it)| call.reply.send(Ok((call.plan, it))));
    }
}
