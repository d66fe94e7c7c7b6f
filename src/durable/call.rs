//! Calls from a task that waits for their outcomes. One transaction stores the call and its entry, and the one that
//! finishes the call's last step adds the outcome to the caller's history.

use huey_storage::{Time, Txn};
use serde::de::DeserializeOwned;

use crate::durable::operation::{Named, Operation};
use crate::durable::recorder::Recorder;
use crate::durable::values;
use crate::enqueue::plan::{Message, Plan};
use crate::format::history::{Called, Entry};
use crate::format::history_key::Part;
use crate::format::input::Input;
use crate::format::message;
use crate::format::unique_key::UniqueKey;
use crate::lifecycle::journal::Wait;
use crate::store::Store;
use crate::task::call::UntypedCall;
use crate::task::routing::Routing;
use crate::types::error::{Error, Result};
use crate::types::failure::{Failure, FailureKind};
use crate::types::record::Origin;

pub(crate) async fn call<T: DeserializeOwned>(
    named: Result<Named>,
    untyped: UntypedCall,
) -> Result<T> {
    let mut call = named?.begin().await?;
    call.read_outcome().await?;
    if call.entry.finished.is_none() && call.entry.called.is_none() {
        call.check_may_go_on().await?;
        call.check_room()?;
        if !call.adopt_retried_call().await? {
            call.start(untyped).await?;
        }
    }
    if let Some(called) = call.entry.called.as_ref().filter(|_| call.entry.finished.is_none()) {
        let key = Some(call.recorder.job().history_key().key(Part::Outcome, &called.id));
        return Err(call
            .wait(Wait { until: Some(Time::MAX), local_until: Time::MAX, key, waker: None })
            .await);
    }
    match call.entry.failure.clone() {
        Some(failure) => Err(call.failed(failure).await),
        None => values::decode(&call.entry),
    }
}

impl Operation {
    /// Adds the outcome of the recorded call to the entry, if there is one. A failure is not added if the call must
    /// be made again, or if an operator has retried it.
    async fn read_outcome(&mut self) -> Result<()> {
        let (seen, is_cancelled) = self.recorder.journal(|journal| {
            let (history, called) = (&journal.history, self.entry.called.as_ref());
            (
                history.with_outcome(&self.entry),
                called.is_some_and(|it| history.cancelled.contains(&it.id)),
            )
        });
        let has_new_failure = self.entry.finished.is_none() && seen.failure.is_some();
        // A call that was cancelled together with this task is made again, now that the task has been restored.
        if has_new_failure && is_cancelled {
            self.entry.called = None;
        } else if !(has_new_failure && self.adopt_retried_call().await?) {
            self.entry = seen;
        }
        Ok(())
    }

    /// If an operator has retried the call that an earlier run made here, the task waits for that one, or takes its
    /// result. Returns false if there is no such call, or it has failed again.
    async fn adopt_retried_call(&mut self) -> Result<bool> {
        let Some(last) = self.last_call() else { return Ok(false) };
        let (recorder, history_key) = (self.recorder.clone(), self.recorder.job().history_key());
        let key = history_key.key(Part::Outcome, &last.id);
        let sealer = &recorder.store().config.sealer;
        loop {
            let (call, outcome_key) = (last.clone(), key.clone());
            let (is_unfinished, outcome) =
                recorder.io(move |it| state_of(it.store(), &call, &outcome_key)).await?;
            let opened = outcome.as_ref().and_then(|sealed| Input::open(sealer, &key, sealed));
            let result = opened.filter(|(outcome, _)| !is_unfinished && outcome.failure.is_none());
            if !is_unfinished && result.is_none() {
                return Ok(false);
            }
            let mut txn = Txn::new().delete(history_key.key(Part::Cancelled, &last.id));
            if is_unfinished {
                // The outcome is still that of the run that failed.
                txn = txn.if_key(&key, outcome).delete(&key);
            }
            self.entry.called = Some(last.clone());
            if self.record(txn, None).await?.is_none() {
                self.entry = recorder.journal(|journal| {
                    journal.history.keys.insert(key);
                    journal.history.outcomes.remove(&last.id);
                    journal.history.outcomes.extend(result.map(|result| (last.id, result)));
                    journal.history.with_outcome(&self.entry)
                });
                return Ok(true);
            }
            self.entry.called = None;
        }
    }

    /// The call that an earlier run has made here.
    fn last_call(&self) -> Option<Called> {
        self.recorder.journal(|journal| journal.history.entries.get(&self.key)?.called.clone())
    }

    async fn start(&mut self, call: UntypedCall) -> Result<()> {
        let recorder = self.recorder.clone();
        let (config, job, now) =
            (&recorder.store().config, recorder.job(), recorder.store().client.now());
        let mut plan = Plan::new(config, now, call, Some(&Origin::Task(job.id().into())))?;
        plan.refuse_unique_with_order("when a task waits for it")?;
        refuse_own_keys(&recorder, &plan).await?;
        self.free_chosen_ids(&plan).await?;
        let events = plan.events(config);
        let main = &mut plan.messages[plan.main];
        main.header.caller = Some(job.history_key());
        if plan.unique.is_some() {
            main.ask_for_key_later();
        }
        let id = main.task.id.clone();
        let is_workflow = main.header.membership.is_some();
        self.entry.called = Some(Called { id: id.clone(), created: now, is_workflow });

        let earlier = if plan.main().header.chosen { self.earlier_calls(&id) } else { Vec::new() };
        if earlier.iter().any(|(_, entry)| entry.finished.is_none()) {
            return self.fail_for_used_id().await;
        }
        let mut txn = plan.claim_chosen_ids();
        let id_guards = txn.guards().len();
        if plan.main().header.chosen {
            // The outcome of an earlier call with the same id moves into that call's entry.
            for (key, entry) in &earlier {
                txn = txn.and(entry.put(&config.sealer, key));
            }
            let key = |part| job.history_key().key(part, &id);
            txn = txn.delete(key(Part::Outcome)).delete(key(Part::Cancelled));
        }
        match self.record(txn, Some((plan, events))).await? {
            None => recorder.journal(|journal| {
                journal.history.outcomes.remove(&id);
                journal.history.entries.extend(earlier);
            }),
            Some(guard) if guard <= id_guards => self.fail_for_used_id().await?,
            // The stage of a large call has been abandoned.
            Some(_) => return Err(recorder.hand_back()),
        }
        Ok(())
    }

    /// The task's other calls with this id whose outcomes are not stored in their entries, by key.
    fn earlier_calls(&self, id: &str) -> Vec<(String, Entry)> {
        let has_id = |entry: &Entry| {
            entry.finished.is_none() && entry.called.as_ref().is_some_and(|it| it.id == id)
        };
        self.recorder.journal(|journal| {
            let history = &journal.history;
            let earlier =
                history.entries.iter().filter(|(key, entry)| **key != self.key && has_id(entry));
            earlier.map(|(key, entry)| (key.clone(), history.with_outcome(entry))).collect()
        })
    }

    /// If this call is being made again, deletes the records that its chosen ids have from the last time.
    async fn free_chosen_ids(&self, plan: &Plan) -> Result<()> {
        let ids = Vec::from_iter(plan.chosen_ids().map(String::from));
        let Some(last) = self.last_call().filter(|_| !ids.is_empty()) else { return Ok(()) };
        let delete = move |recorder: &Recorder| {
            for id in ids {
                let record = recorder.store().find_record(&id)?;
                if let Some(record) =
                    record.filter(|it| message::held_resources(&it.task()).created == last.created)
                {
                    recorder
                        .store()
                        .client
                        .apply(recorder.job().if_unchanged().and(record.delete()))?;
                }
            }
            Ok(())
        };
        self.recorder.io(delete).await
    }

    async fn fail_for_used_id(&mut self) -> Result<()> {
        self.entry.called = None;
        self.entry.finished = Some(self.recorder.store().client.now());
        self.entry.failure =
            Some(Failure::new(FailureKind::Error, "an id that was chosen for the call is in use"));
        self.record(Txn::new(), None).await.map(drop)
    }
}

/// Whether a call is unfinished, and the outcome that was stored at `key` at that moment.
fn state_of(store: &Store, call: &Called, key: &str) -> Result<(bool, Option<Vec<u8>>)> {
    loop {
        let outcome = store.client.value(key)?;
        let task = store.client.find(&call.id)?;
        let is_unfinished =
            task.is_some_and(|it| message::held_resources(&it.task).created == call.created);
        if store.client.value(key)? == outcome {
            return Ok((is_unfinished, outcome));
        }
    }
}

/// Refuses a call that would wait for its own caller.
async fn refuse_own_keys(recorder: &Recorder, plan: &Plan) -> Result<()> {
    let (config, job) = (&recorder.store().config, recorder.job());
    let refusal = |kind| {
        Err(Error::Invalid(format!(
            "a task cannot wait for a call with its own {kind} key, which would wait for it in turn"
        )))
    };
    // A step that waits for others has not joined its sequence yet.
    let sequence = |Message { task, header, arguments, .. }: &Message| {
        header.sequence.clone().or_else(|| {
            let signature = config.registry.get(&task.name);
            let options = &config.options(signature, &header.options);
            options.ordered_key.as_ref()?;
            Routing { name: &task.name, signature, options, arguments }.sequence().ok()?
        })
    };
    if job
        .turn()
        .is_some_and(|turn| plan.messages.iter().filter_map(sequence).any(|it| it == *turn))
    {
        return refusal("ordered");
    }
    let own = job.header.unique.as_ref().map(UniqueKey::key);
    if let Some(key) =
        own.filter(|own| plan.unique.as_ref().is_some_and(|(it, _)| it.key() == *own))
    {
        let holder = recorder.io(move |recorder| Ok(recorder.store().client.value(&key)?)).await?;
        if holder.as_deref() == Some(job.id().as_bytes()) {
            return refusal("unique");
        }
    }
    Ok(())
}
