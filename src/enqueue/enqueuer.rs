//! Commits plans. The calls of concurrent callers share commits.

use std::iter::Peekable;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::thread;

use huey_storage::{ErrorKind, Txn, Verdict};

use crate::client::connection::total_size;
use crate::enqueue::chosen_ids::{id_of, receipt_for_used};
use crate::enqueue::duplicates::Duplicate;
use crate::enqueue::plan::{Message, Plan, Receipt};
use crate::enqueue::{bundle, stage};
use crate::flow::broadcast;
use crate::store::Store;
use crate::types::error::{Error, Result};
use crate::util::batcher::Batcher;

pub(crate) struct Enqueuer {
    store: Arc<Store>,
    duplicates: Arc<Batcher<Duplicate>>,
}

/// Plans that are committed together, with one transaction for each.
#[derive(Default)]
struct Batch {
    plans: Vec<Plan>,
    txns: Vec<Txn>,
}

impl Enqueuer {
    pub fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self { store, duplicates: Batcher::new("huey-unique", Duplicate::answer_all) })
    }

    pub fn enqueue(&self, plan: Plan) -> Result<Receipt> {
        if plan.is_broadcast {
            return self.broadcast(&plan);
        }
        if plan.is_large() {
            return self.enqueue_in_stages(plan);
        }
        let verdict = self.store.client.commit_shared(self.transaction(&plan))?;
        match plan.receipt_after(verdict) {
            Ok(receipt) => Ok(self.announce(&plan, receipt?)),
            Err(holder) => {
                let (duplicate, answer) = Duplicate::new(&self.store, plan, holder);
                self.duplicates.submit_blocking(duplicate);
                answer.wait().map(|(plan, receipt)| self.announce(&plan, receipt))
            }
        }
    }

    pub async fn enqueue_async(self: &Arc<Self>, plan: Plan) -> Result<Receipt> {
        if !can_share_commit(&plan) {
            let enqueuer = self.clone();
            return blocking::unblock(move || enqueuer.enqueue(plan)).await;
        }
        let verdict = self.store.client.commit_shared_async(self.transaction(&plan)).await?;
        match plan.receipt_after(verdict) {
            Ok(receipt) => Ok(self.announce(&plan, receipt?)),
            Err(holder) => {
                let (duplicate, answer) = Duplicate::new(&self.store, plan, holder);
                self.duplicates.submit(duplicate);
                answer.wait_async().await.map(|(plan, receipt)| self.announce(&plan, receipt))
            }
        }
    }

    /// Stores plans in order and in batches. After an error, the plans before it stay stored.
    pub fn enqueue_all(
        &self,
        plans: &mut dyn Iterator<Item = Result<Plan>>,
    ) -> Result<Vec<Receipt>> {
        let mut receipts = Vec::new();
        match self.commit_batches(plans, &mut receipts) {
            Ok(()) => Ok(receipts),
            Err(cause) if receipts.is_empty() => Err(cause),
            Err(cause) => {
                let enqueued = receipts.into_iter().map(|receipt| receipt.id).collect();
                Err(Error::Partial { enqueued, cause: Box::new(cause) })
            }
        }
    }

    fn broadcast(&self, plan: &Plan) -> Result<Receipt> {
        let Message { task, header, arguments, .. } = plan.main();
        self.store.client.commit_all(&broadcast::copies(&self.store, task, header, arguments)?)?;
        Ok(self.announce(plan, plan.receipt()))
    }

    fn enqueue_in_stages(&self, mut plan: Plan) -> Result<Receipt> {
        let Store { config, client, .. } = &*self.store;
        let id = plan.receipt().id;
        let events = plan.events(config);
        let claim_ids = plan.claim_chosen_ids();
        let used = |guard: usize| receipt_for_used(id.clone(), id_of(&claim_ids.guards()[guard]));
        // Chosen ids are checked before staging too. Otherwise a staged step could take the id of
        // a task that has just finished.
        if let Verdict::Refused { guard, .. } = client.commit_shared(plan.if_ids_unused())? {
            return used(guard);
        }

        plan.count_large_gates(&self.store)?;
        let stage = plan.stage(&config.sealer);
        client.commit_all(&stage.batches)?;
        match client.commit_shared(stage.accept.and(claim_ids.clone()))? {
            Verdict::Applied => {}
            Verdict::Refused { guard: 0, .. } => {
                let message = "the workflow took too long to store, and none of it will run";
                return Err(huey_storage::Error::new(ErrorKind::Unavailable, message).into());
            }
            Verdict::Refused { guard, .. } => {
                client.apply(stage.name.abandon())?;
                return used(guard - 1);
            }
        }
        events.iter().for_each(|event| config.listeners.notify(event));
        if stage.has_bundles
            && let Err(error) = bundle::unpack_all(client, &stage.name)
        {
            tracing::warn!(%id, %error, "the workflow is stored, but a consumer must start the rest");
        }
        Ok(Receipt { id, is_duplicate: false })
    }

    /// While one batch is being committed, the next is prepared.
    fn commit_batches(
        &self,
        plans: &mut dyn Iterator<Item = Result<Plan>>,
        receipts: &mut Vec<Receipt>,
    ) -> Result<()> {
        let mut plans = plans.peekable();
        let mut batch = self.next_batch(&mut plans);
        loop {
            if batch.plans.is_empty() {
                // What comes next is an error, a plan that cannot share a commit, or the end.
                let Some(plan) = plans.next() else { return Ok(()) };
                receipts.push(self.enqueue(plan?)?);
                batch = self.next_batch(&mut plans);
                continue;
            }
            let txns = batch.txns;
            let commit = move || self.store.client.commit(&txns);
            let (next, verdicts) = match plans.peek() {
                None => (Batch::default(), commit()),
                Some(_) => thread::scope(|scope| {
                    let committing = scope.spawn(commit);
                    let next = self.next_batch(&mut plans);
                    (next, committing.join().unwrap_or_else(|panic| resume_unwind(panic)))
                }),
            };
            self.collect_receipts(batch.plans, verdicts?, receipts)?;
            batch = next;
        }
    }

    fn next_batch(&self, plans: &mut Peekable<impl Iterator<Item = Result<Plan>>>) -> Batch {
        let mut batch = Batch::default();
        let mut size = (0, 0);
        while !stage::is_full_batch(size)
            && let Some(Ok(plan)) = plans.next_if(|plan| plan.as_ref().is_ok_and(can_share_commit))
        {
            let txn = self.transaction(&plan);
            size = total_size([size, txn.size()]);
            batch.txns.push(txn);
            batch.plans.push(plan);
        }
        batch
    }

    /// Pushes a plan's tasks, provided that its chosen id and its unique key are free.
    fn transaction(&self, plan: &Plan) -> Txn {
        let txn = plan.store(&self.store.config.sealer).and(plan.claim_chosen_ids());
        match &plan.unique {
            Some((key, options)) => txn.and(key.take(&plan.main().task.id, options, None)),
            None => txn,
        }
    }

    /// Adds the receipts of a batch that has been committed, in order.
    fn collect_receipts(
        &self,
        plans: Vec<Plan>,
        verdicts: Vec<Verdict>,
        receipts: &mut Vec<Receipt>,
    ) -> Result<()> {
        let mut duplicates = Vec::new();
        let mut answers = Vec::with_capacity(plans.len());
        for (plan, verdict) in plans.into_iter().zip(verdicts) {
            answers.push(match plan.receipt_after(verdict) {
                Ok(receipt) => Ok(self.announce(&plan, receipt?)),
                Err(holder) => {
                    let (duplicate, answer) = Duplicate::new(&self.store, plan, holder);
                    duplicates.push(duplicate);
                    Err(answer)
                }
            });
        }
        Duplicate::answer_all(duplicates);
        for answer in answers {
            receipts.push(match answer {
                Ok(receipt) => receipt,
                Err(pending) => {
                    pending.wait().map(|(plan, receipt)| self.announce(&plan, receipt))?
                }
            });
        }
        Ok(())
    }

    /// Tells the listeners about a call that has been stored.
    fn announce(&self, plan: &Plan, receipt: Receipt) -> Receipt {
        let config = &self.store.config;
        if !receipt.is_duplicate {
            plan.events(config).iter().for_each(|event| config.listeners.notify(event));
        }
        receipt
    }
}

/// A plan cannot if it needs several transactions, or if its verdict could be an error that must stop the
/// plans after it.
fn can_share_commit(plan: &Plan) -> bool {
    !plan.is_broadcast && !plan.is_large() && !plan.has_earlier_chosen_ids()
}
