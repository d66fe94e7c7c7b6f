//! What the consumer's commands need from an instance, beyond its public methods.

use std::collections::BTreeSet;
use std::sync::Arc;

use huey_storage::{State, Txn, UpgradeProgress};

use crate::admin::bulk::{Action, Counted};
use crate::admin::copy::Copied;
use crate::admin::query::Query;
use crate::admin::recovery::DeathCheck;
use crate::admin::resign::Resigned;
use crate::admin::scan::Observer;
use crate::admin::{bulk, copy, recovery, resign};
use crate::api::types::Huey;
use crate::client::{Client, TestSetup};
use crate::enqueue::plan::Message;
use crate::flow::constraints::Constraint;
use crate::flow::lock::lock_line;
use crate::flow::{constraints, sequences};
use crate::format::codec;
use crate::format::sequence::Sequence;
use crate::schedule::entry::Entry;
use crate::schedule::redbeat::scheduler::RedBeatScheduler;
use crate::schedule::redbeat::settings::RedBeat;
use crate::schedule::scheduler::Scheduler;
use crate::task::call::Call;
use crate::task::registry::{Registry, Signature};
use crate::types::error::Result;
use crate::types::id::TaskId;
use crate::types::options::Options;

/// Implemented only for `Huey`.
pub trait Core: Sized {
    fn client(&self) -> &Client;

    fn registry(&self) -> &Registry;

    /// A task's own options, combined with the instance's defaults.
    fn task_options(&self, task: &Signature) -> Options;

    /// The queues that this program's tasks are enqueued to by default.
    fn task_queues(&self) -> BTreeSet<String>;

    /// Says whether messages are signed, encrypted and compressed, for the start-up banner.
    fn describe_sealing(&self) -> String;

    /// Whether arguments and results are stored encrypted.
    fn encrypts(&self) -> bool;

    /// Makes this the command line's instance, on the storage at `engine` if that is given.
    fn serve(self, engine: Option<&str>) -> Result<Self>;

    /// A copy of this instance on a private storage in memory.
    fn for_test(&self, test: TestSetup) -> Self;

    /// While `instance` lives, instances with its name that are built on this thread use its storage.
    fn use_on_this_thread(instance: &Arc<Self>);

    /// The name and the JSON arguments that `enqueue` would store, if it would accept the call.
    fn check_call<T>(&self, call: Call<T>) -> Result<(String, String)>;

    /// Says whether `Schedule::save` would accept an entry.
    fn check_entry(&self, entry: Entry) -> Result<()>;

    /// The schedule entries from the code, without their state.
    fn static_entries(&self) -> Result<Vec<Entry>>;

    /// Fails if an entry from the code is wrong.
    fn scheduler(&self) -> Result<Scheduler>;

    fn redbeat_scheduler(&self, settings: &RedBeat) -> Result<RedBeatScheduler>;

    /// Saves what `change` makes of a stored entry, or of none. If someone else changes the entry
    /// meanwhile, `change` is called again.
    fn update_entry(
        &self,
        name: &str,
        change: &dyn Fn(Option<Entry>) -> Result<Entry>,
    ) -> Result<()>;

    /// Counts the tasks that match, and those of them that `action` would leave out. After each page, `go_on` is
    /// given the count so far and says whether to continue.
    fn count(
        &self,
        action: Option<Action>,
        query: &Query,
        go_on: &mut dyn FnMut(u64) -> bool,
    ) -> Result<Counted>;

    /// Acts on up to `max` tasks that a query matches, and returns how many. `progress` gets each page's count.
    fn apply_to_all(
        &self,
        action: Action,
        query: &Query,
        max: usize,
        progress: &mut dyn FnMut(usize),
    ) -> Result<usize>;

    /// Every lock, limit and resource group that makes tasks wait or could.
    fn constraints(&self) -> Result<Vec<Constraint>>;

    /// The limits of 0 and the held groups for which tasks are waiting.
    fn stopping_constraints(&self) -> Result<Vec<Constraint>>;

    /// The task whose turn it is for a key of a sequence, or which has halted that key.
    fn first_in_sequence(&self, name: &str, key: &str) -> Result<Option<TaskId>>;

    /// The names under which this program's tasks share limits.
    fn shared_limit_names(&self) -> Vec<String>;

    /// Frees a lock if `owner` holds it.
    fn break_lock(&self, name: &str, owner: &str) -> Result<()>;

    /// Returns the tasks of dead consumers to their queues, and says how many.
    fn recover_from_dead(&self, check: DeathCheck<'_>) -> Result<usize>;

    /// Returns every claimed task to its queue, even from live consumers, and says how many.
    fn hand_back_all(&self) -> Result<usize>;

    /// Copies everything that the instance has stored to the storage at `url`.
    fn copy_to(&self, url: &str, observer: Observer<'_>) -> Result<Copied>;

    /// Brings the storage, and the result storage if there is one, to the latest format.
    fn upgrade(&self, progress: UpgradeProgress<'_>) -> Result<()>;

    /// Signs everything that is stored with the first secret.
    fn resign(&self, observer: Observer<'_>) -> Result<Resigned>;
}

impl Core for Huey {
    fn client(&self) -> &Client {
        &self.store.client
    }

    fn registry(&self) -> &Registry {
        &self.store.config.registry
    }

    fn task_options(&self, task: &Signature) -> Options {
        self.store.config.task_options(task)
    }

    fn task_queues(&self) -> BTreeSet<String> {
        let queue = |task: &&Signature| self.task_options(task).queue_name().to_owned();
        self.registry().tasks().iter().map(queue).collect()
    }

    fn describe_sealing(&self) -> String {
        self.store.config.sealer.describe()
    }

    fn serve(self, engine: Option<&str>) -> Result<Self> {
        self.make_served(engine)
    }

    fn for_test(&self, test: TestSetup) -> Self {
        self.on_test_storage(test)
    }

    fn use_on_this_thread(instance: &Arc<Self>) {
        instance.register_for_test();
    }

    fn check_call<T>(&self, call: Call<T>) -> Result<(String, String)> {
        let plan = self.plan(call, None)?;
        let Message { task, arguments, .. } = plan.main();
        let convert = self.registry().get(&task.name).map(|signature| signature.arguments_json);
        Ok((
            task.name.clone(),
            String::from_utf8_lossy(&codec::comparable(convert, arguments)).into(),
        ))
    }

    fn check_entry(&self, entry: Entry) -> Result<()> {
        self.schedule().check(entry)
    }

    fn static_entries(&self) -> Result<Vec<Entry>> {
        self.schedule().in_code()
    }

    fn scheduler(&self) -> Result<Scheduler> {
        Scheduler::new(self.schedule())
    }

    fn redbeat_scheduler(&self, settings: &RedBeat) -> Result<RedBeatScheduler> {
        RedBeatScheduler::new(self.schedule(), settings)
    }

    fn apply_to_all(
        &self,
        action: Action,
        query: &Query,
        max: usize,
        progress: &mut dyn FnMut(usize),
    ) -> Result<usize> {
        bulk::apply(&self.store, action, query, max, progress)
    }

    fn encrypts(&self) -> bool {
        self.store.config.sealer.encrypts()
    }

    fn update_entry(
        &self,
        name: &str,
        change: &dyn Fn(Option<Entry>) -> Result<Entry>,
    ) -> Result<()> {
        self.schedule().update(name, change)
    }

    fn count(
        &self,
        action: Option<Action>,
        query: &Query,
        go_on: &mut dyn FnMut(u64) -> bool,
    ) -> Result<Counted> {
        bulk::count(&self.store, action, query, go_on)
    }

    fn stopping_constraints(&self) -> Result<Vec<Constraint>> {
        constraints::stopping(self.client(), &self.store.config)
    }

    fn constraints(&self) -> Result<Vec<Constraint>> {
        constraints::list(self.client(), &self.store.config)
    }

    fn first_in_sequence(&self, name: &str, key: &str) -> Result<Option<TaskId>> {
        sequences::first_task(self.client(), &Sequence::new(name, key))
    }

    fn shared_limit_names(&self) -> Vec<String> {
        constraints::shared_limit_names(&self.store.config)
    }

    fn break_lock(&self, name: &str, owner: &str) -> Result<()> {
        self.client().apply(Txn::new().release(lock_line(name), owner))?;
        Ok(())
    }

    fn recover_from_dead(&self, check: DeathCheck<'_>) -> Result<usize> {
        let leases: Vec<_> =
            self.client().counts(State::Claimed)?.into_iter().map(|(lease, _)| lease).collect();
        recovery::recover_from_dead(self.client(), &leases, check)
    }

    fn hand_back_all(&self) -> Result<usize> {
        recovery::hand_back_all(self.client())
    }

    fn copy_to(&self, url: &str, observer: Observer<'_>) -> Result<Copied> {
        copy::copy_to(&self.store, url, observer)
    }

    fn upgrade(&self, progress: UpgradeProgress<'_>) -> Result<()> {
        for client in self.store.results.iter().chain([&self.store.client]) {
            client.storage().upgrade(progress)?;
        }
        Ok(())
    }

    fn resign(&self, observer: Observer<'_>) -> Result<Resigned> {
        resign::resign(&self.store, observer)
    }
}
