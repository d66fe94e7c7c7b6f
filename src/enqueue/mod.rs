//! Storing calls. Concurrent callers share commits.

mod duplicates;
mod follow_ups;
mod plan;
mod stage;
mod transaction;

use std::iter::Peekable;
use std::panic::resume_unwind;
use std::thread;

use huey_storage::{ErrorKind, Txn, Verdict};

pub(crate) use self::duplicates::Duplicate;
pub(crate) use self::follow_ups::FollowUps;
pub(crate) use self::plan::{Message, Plan};
use self::stage::BATCH;
pub(crate) use self::stage::clear_abandoned;
pub use self::transaction::{Statement, Transaction};

use crate::{Call, Error, Handle, Handles, Huey, Result, TaskId};

/// What a call became: a task's id, and whether that task was there already.
pub(crate) struct Receipt {
    pub id: TaskId,
    pub is_duplicate: bool,
}

impl Huey {
    /// Stores a task for a consumer to run. Once this has returned `Ok`, it is not lost.
    /// A workflow is stored whole or not at all.
    pub fn enqueue<T>(&self, call: Call<T>) -> Result<Handle<T>> {
        let receipt = self.store(self.plan(call.draft, None)?)?;
        self.link().enqueued();
        Ok(Handle::new(self, receipt))
    }

    /// [`enqueue`](Self::enqueue) without blocking, on any async runtime. Once it has been polled,
    /// dropping it may not stop the task from being stored.
    pub async fn enqueue_async<T>(&self, call: Call<T>) -> Result<Handle<T>> {
        let plan = self.plan(call.draft, None)?;
        let receipt = if plan.is_involved() {
            self.unblock(|huey| huey.store(plan)).await?
        } else {
            let verdict = self.producer.share_async(self.whole(&plan)).await?;
            match plan.judge(verdict) {
                Ok(receipt) => self.announce(&plan, receipt),
                Err(found) => {
                    let (duplicate, answer) = Duplicate::new(self, plan, found);
                    self.batchers.duplicates.submit(duplicate);
                    let (plan, receipt) = answer.wait_async().await?;
                    self.announce(&plan, receipt)
                }
            }
        };
        if self.link().is_immediate() {
            self.unblock(|huey| huey.link().enqueued()).await;
        }
        Ok(Handle::new(self, receipt))
    }

    /// Stores many tasks, in order and in batches. This is not atomic: if it fails after some have
    /// gone in, [`Error::Partial`] lists them.
    pub fn enqueue_all<T>(&self, calls: impl IntoIterator<Item = Call<T>>) -> Result<Handles<T>> {
        self.store_all(&mut calls.into_iter().map(|call| self.plan(call.draft, None)))
    }

    /// [`enqueue_all`](Self::enqueue_all) without blocking.
    pub async fn enqueue_all_async<T: 'static>(
        &self,
        calls: impl IntoIterator<Item = Call<T>>,
    ) -> Result<Handles<T>> {
        // Planned here, since a hook may take headers from the caller's own thread.
        let plans: Vec<_> = calls.into_iter().map(|call| self.plan(call.draft, None)).collect();
        self.unblock(|huey| huey.store_all(&mut plans.into_iter())).await
    }

    /// The name and arguments that [`enqueue`](Self::enqueue) would store, if it would accept a call.
    #[doc(hidden)]
    pub fn check<T>(&self, call: Call<T>) -> Result<(String, String)> {
        let plan = self.plan(call.draft, None)?;
        let Message { task, arguments, .. } = plan.main();
        let json = crate::codec::comparable(self.registry().get(&task.name), arguments);
        Ok((task.name.clone(), String::from_utf8_lossy(&json).into()))
    }

    fn store(&self, plan: Plan) -> Result<Receipt> {
        if plan.is_broadcast {
            let Message { task, header, arguments, .. } = plan.main();
            self.producer.commit_all(&self.copies(task, header, arguments)?)?;
            return Ok(self.announce(&plan, plan.receipt()));
        }
        if !plan.is_large() {
            let verdict = self.producer.share(self.whole(&plan))?;
            let (plan, receipt) = match plan.judge(verdict) {
                Ok(receipt) => (plan, receipt),
                Err(found) => {
                    let (duplicate, answer) = Duplicate::new(self, plan, found);
                    self.batchers.duplicates.submit_blocking(duplicate);
                    answer.wait()?
                }
            };
            return Ok(self.announce(&plan, receipt));
        }
        let (id, guards) = (plan.main().task.id.as_str().into(), plan.chosen());
        let events = plan.events(self);
        // Asked first as well, or the stage could take the id from a task that has just ended.
        let is_unused = guards.guards().iter().fold(Txn::new(), |txn, guard| match guard {
            huey_storage::Guard::Key { key, .. } => txn.if_key(key, None),
            _ => txn,
        });
        if !self.producer.apply(is_unused)? {
            return Ok(Receipt { id, is_duplicate: true });
        }
        let stage = plan.stage(&self.config.sealer);
        self.producer.commit_all(&stage.batches)?;
        let is_duplicate = match self.producer.share(stage.open.and(guards))? {
            Verdict::Applied => false,
            Verdict::Refused { guard: 0, .. } => {
                let message = "the workflow took too long to store, and none of it will run";
                return Err(huey_storage::Error::new(ErrorKind::Unavailable, message).into());
            }
            Verdict::Refused { .. } => self.producer.apply(stage.abandon)?,
        };
        events.iter().filter(|_| !is_duplicate).for_each(|event| self.hooks().tell(event));
        Ok(Receipt { id, is_duplicate })
    }

    fn store_all<T>(&self, plans: &mut dyn Iterator<Item = Result<Plan>>) -> Result<Handles<T>> {
        let mut receipts = Vec::new();
        let stored = self.store_batches(plans, &mut receipts);
        self.link().enqueued();
        match stored {
            Ok(()) => Ok(receipts.into_iter().map(|receipt| Handle::new(self, receipt)).collect()),
            Err(cause) if receipts.is_empty() => Err(cause),
            Err(cause) => {
                let enqueued = receipts.into_iter().map(|receipt| receipt.id).collect();
                Err(Error::Partial { enqueued, cause: Box::new(cause) })
            }
        }
    }

    /// While one batch is being committed, the next is prepared.
    fn store_batches(
        &self,
        plans: &mut dyn Iterator<Item = Result<Plan>>,
        receipts: &mut Vec<Receipt>,
    ) -> Result<()> {
        let mut plans = plans.peekable();
        let (mut batch, mut txns) = self.batch(&mut plans);
        loop {
            if batch.is_empty() {
                let Some(plan) = plans.next() else { return Ok(()) };
                receipts.push(self.store(plan?)?);
                (batch, txns) = self.batch(&mut plans);
                continue;
            }
            let commit = move || self.producer.commit(&txns);
            let (next, verdicts) = match plans.peek() {
                None => (Default::default(), commit()),
                Some(_) => thread::scope(|scope| {
                    let commit = scope.spawn(commit);
                    (self.batch(&mut plans), commit.join().unwrap_or_else(|it| resume_unwind(it)))
                }),
            };
            self.collect_receipts(batch, verdicts?, receipts)?;
            (batch, txns) = next;
        }
    }

    /// The next plans that can share a commit, and their transactions.
    fn batch(
        &self,
        plans: &mut Peekable<impl Iterator<Item = Result<Plan>>>,
    ) -> (Vec<Plan>, Vec<Txn>) {
        let (mut batch, mut txns, mut size) = (Vec::new(), Vec::new(), (0, 0));
        while size.0 < BATCH.0
            && size.1 < BATCH.1
            && let Some(Ok(plan)) =
                plans.next_if(|it| it.as_ref().is_ok_and(|it| !it.is_involved()))
        {
            let txn = self.whole(&plan);
            size = (size.0 + txn.size().0, size.1 + txn.size().1);
            txns.push(txn);
            batch.push(plan);
        }
        (batch, txns)
    }

    fn whole(&self, plan: &Plan) -> Txn {
        let txn = plan.pushes(&self.config.sealer).and(plan.chosen());
        plan.unique.iter().fold(txn, |txn, (held, options)| {
            txn.and(held.take(&plan.main().task.id, options, None))
        })
    }

    /// Adds the receipts of a batch that has been committed, in order.
    fn collect_receipts(
        &self,
        batch: Vec<Plan>,
        verdicts: Vec<Verdict>,
        receipts: &mut Vec<Receipt>,
    ) -> Result<()> {
        let mut duplicates = Vec::new();
        let judge = |(plan, verdict): (Plan, Verdict)| match plan.judge(verdict) {
            Ok(receipt) => Ok(self.announce(&plan, receipt)),
            Err(found) => {
                let (duplicate, answer) = Duplicate::new(self, plan, found);
                duplicates.push(duplicate);
                Err(answer)
            }
        };
        let judged: Vec<_> = batch.into_iter().zip(verdicts).map(judge).collect();
        Duplicate::answer_all(duplicates);
        for receipt in judged {
            receipts.push(receipt.or_else(|answer| {
                answer.wait().map(|(plan, receipt)| self.announce(&plan, receipt))
            })?);
        }
        Ok(())
    }

    /// Tells the listeners of a call that has been stored.
    fn announce(&self, plan: &Plan, receipt: Receipt) -> Receipt {
        if !receipt.is_duplicate {
            plan.events(self).iter().for_each(|event| self.hooks().tell(event));
        }
        receipt
    }
}
