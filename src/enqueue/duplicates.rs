//! Enqueues the calls that found their unique key taken. The calls of concurrent callers are
//! handled together, with one transaction for each key.

use std::collections::HashMap;
use std::sync::Arc;

use huey_storage::{Txn, Verdict};

use crate::enqueue::merge::Merge;
use crate::enqueue::plan::{Plan, Receipt};
use crate::store::Store;
use crate::types::error::{Error, Result};
use crate::util::batcher;
use crate::util::batcher::{Pending, Reply};

/// A call whose unique key is taken.
pub(crate) struct Duplicate {
    store: Arc<Store>,
    plan: Plan,
    key: String,
    /// The key's value, as read at some time after the call was made.
    found: Option<Vec<u8>>,
    reply: Reply<Result<(Plan, Receipt)>>,
}

/// The calls with one key, each with the receipt that it gets if their transaction is applied.
struct Group {
    calls: Vec<(Duplicate, Receipt)>,
    /// How many guards at the start of the transaction check the chosen id of the call that takes
    /// the key. If one of those refuses, that call is a duplicate by id and is not tried again.
    id_guards: usize,
}

impl Duplicate {
    pub(super) fn new(
        store: &Arc<Store>,
        plan: Plan,
        found: Option<Vec<u8>>,
    ) -> (Self, Pending<Result<(Plan, Receipt)>>) {
        let key = plan.unique.as_ref().map(|(key, _)| key.key()).unwrap_or_default();
        let (reply, receipt) = batcher::reply();
        (Self { store: store.clone(), plan, key, found, reply }, receipt)
    }

    /// Enqueues or merges the calls, and replies to each caller.
    pub(crate) fn answer_all(mut calls: Vec<Self>) {
        let Some(store) = calls.first().map(|call| call.store.clone()) else { return };
        // A round leaves only the calls whose key or holder someone else has changed meanwhile.
        while !calls.is_empty() {
            round(&store, &mut calls);
            let keys: Vec<_> = calls.iter().map(|call| &call.key).collect();
            match store.client.get(&keys) {
                Ok(values) => {
                    for (call, value) in calls.iter_mut().zip(values) {
                        call.found = value;
                    }
                }
                Err(error) => return fail(calls, &error.into()),
            }
        }
    }
}

fn fail(calls: impl IntoIterator<Item = Duplicate>, error: &Error) {
    calls.into_iter().for_each(|call| call.reply.send(Err(error.clone())));
}

/// Commits one transaction for each key. The calls that must be tried again are left in `calls`.
fn round(store: &Store, calls: &mut Vec<Duplicate>) {
    let mut indexes = HashMap::new();
    let mut by_key = Vec::<Vec<Duplicate>>::new();
    for call in calls.drain(..) {
        let index = *indexes.entry((call.key.clone(), call.found.clone())).or_insert(by_key.len());
        if index == by_key.len() {
            by_key.push(Vec::new());
        }
        by_key[index].push(call);
    }
    let found = by_key.iter().map(|calls| calls[0].found.clone()).collect();
    let merges = match Merge::read_all(store, found) {
        Ok(merges) => merges,
        Err(error) => return fail(by_key.into_iter().flatten(), &error),
    };
    let mut txns = Vec::new();
    let mut groups = Vec::new();
    for (same_key, merge) in by_key.into_iter().zip(merges) {
        let (txn, group) = decide(same_key, merge);
        if txn == Txn::new() {
            group.answer();
        } else {
            txns.push(txn);
            groups.push(group);
        }
    }
    let answers = store.client.commit_each(&txns, &mut store.client.retry_policy());
    for (group, answer) in groups.into_iter().zip(answers) {
        match answer {
            Ok(Verdict::Applied) => group.answer(),
            Ok(Verdict::Refused { guard, .. }) => {
                for (call, receipt) in group.calls {
                    if guard < group.id_guards && !receipt.is_duplicate {
                        let receipt = Receipt { is_duplicate: true, ..call.plan.receipt() };
                        call.reply.send(Ok((call.plan, receipt)));
                    } else {
                        calls.push(call);
                    }
                }
            }
            Err(why) => {
                let error = store.client.gave_up(why.into()).into();
                fail(group.calls.into_iter().map(|(call, _)| call), &error);
            }
        }
    }
}

/// Merges the calls with one key into a transaction.
fn decide(calls: Vec<Duplicate>, mut merge: Merge<'_>) -> (Txn, Group) {
    let mut if_id_unused = Txn::new();
    let mut decided = Vec::with_capacity(calls.len());
    for call in calls {
        let plan = &call.plan;
        let unique = plan.unique.as_ref();
        let first = unique.and_then(|(key, options)| merge.add(plan.main().clone(), key, options));
        let receipt = match first {
            Some(first) => Receipt { id: first.into(), is_duplicate: true },
            None => {
                if_id_unused = plan.claim_chosen_ids();
                plan.receipt()
            }
        };
        decided.push((call, receipt));
    }
    let id_guards = if_id_unused.guards().len();
    (if_id_unused.and(merge.finish()), Group { calls: decided, id_guards })
}

impl Group {
    fn answer(self) {
        for (call, receipt) in self.calls {
            call.reply.send(Ok((call.plan, receipt)));
        }
    }
}
