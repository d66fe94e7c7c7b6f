//! The methods with which a task records its place, runs steps and waits, and those that send it signals.

use std::future::ready;
use std::time::Duration;

use futures_lite::future::block_on;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::types::{Context, Huey};
use crate::durable::recorder::{Mode, Recorder};
use crate::durable::step::Step;
use crate::durable::{call, checkpoint, outbox, signals, step, waits};
use crate::enqueue::statement::{Joined, Statement, Transaction};
use crate::format::history::Entry;
use crate::task::call::Call;
use crate::types::any_error::AnyError;
use crate::types::error::Result;
use crate::types::id::TaskId;
use crate::types::signal::Signal;
use crate::types::step::StepOptions;
use crate::types::timeline::TimelineKind;

impl Context {
    /// Stores the task's place, so that it can go on from there after a retry, a crash or a deploy. The calls that it
    /// has [enqueued](Self::enqueue) so far are stored with it.
    ///
    /// ```
    /// # fn load(row: u64) {}
    /// #[huey::task]
    /// fn import(ctx: &huey::Context, rows: u64) -> huey::Result<()> {
    ///     for row in ctx.last_checkpoint()?.unwrap_or(0)..rows {
    ///         load(row);
    ///         ctx.checkpoint(&(row + 1))?;
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Interrupted`](crate::Error::Interrupted) if the task is cancelled, or if its consumer
    /// [is stopping](Self::is_stopping). In the second case it is handed back, which spends no retry.
    /// [`Error::Invalid`](crate::Error::Invalid) if the value cannot be written as JSON of at most 16 MiB, or if this
    /// is called in a batch or inside a step.
    pub fn checkpoint<T: Serialize + ?Sized>(&self, place: &T) -> Result<()> {
        block_on(self.checkpoint_as(Mode::Blocking, place))
    }

    /// [`checkpoint`](Self::checkpoint) without blocking.
    pub fn checkpoint_async<T: Serialize + ?Sized>(
        &self,
        place: &T,
    ) -> impl Future<Output = Result<()>> + use<T> {
        self.checkpoint_as(Mode::Async, place)
    }

    fn checkpoint_as<T: Serialize + ?Sized>(
        &self,
        mode: Mode,
        place: &T,
    ) -> impl Future<Output = Result<()>> + use<T> {
        checkpoint::checkpoint(
            self.recorder(mode).name(TimelineKind::Checkpoint, ""),
            checkpoint::encode(place),
        )
    }

    /// The value of the task's last [checkpoint](Self::checkpoint), from this run or an earlier one. This does not block.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`](crate::Error::Invalid) if the value is not a `T`.
    pub fn last_checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.recorder(Mode::Blocking).last_checkpoint()
    }

    /// Runs `code` and records its value. When the task runs again, this returns that value without running `code`.
    /// A step is known by its name and by how many steps of that name came before it, so it can be in a loop.
    ///
    /// The code can run again if the consumer dies before its value is recorded. See [`step_with`](Self::step_with).
    ///
    /// ```
    /// # use std::time::Duration;
    /// # fn pay(id: u64) -> anyhow::Result<String> { Ok("receipt".into()) }
    /// #[huey::task]
    /// fn order(ctx: &huey::Context, id: u64) -> anyhow::Result<Option<String>> {
    ///     let receipt: String = ctx.step("charge", || pay(id))?;
    ///     ctx.sleep("cool off", Duration::from_secs(3600))?;
    ///     let shipped: Option<bool> = ctx.wait_for_signal("shipped", Duration::from_secs(3 * 86_400))?;
    ///     Ok(shipped.and(Some(receipt)))
    /// }
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::Failed`](crate::Error::Failed) with the error of `code`, once the step has no
    /// [retries](StepOptions::retries) left. If the task goes on to another step, every later run gets the same error.
    /// If the task fails instead, its next attempt runs the step again.
    ///
    /// [`Error::Interrupted`](crate::Error::Interrupted) if the task must return now.
    /// [`Error::Invalid`](crate::Error::Invalid) if the recorded value is not a `T`, if the history is full, or if this
    /// is called in a batch or inside a step.
    #[doc(alias("activity", "side_effect"))]
    pub fn step<T, E, K>(
        &self,
        step: impl Into<StepOptions>,
        code: impl FnOnce() -> Result<T, E>,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        E: AnyError<K>,
    {
        self.step_with(step, |_| code())
    }

    /// Like [`step`](Self::step), and passes the code a [`Step`]. That has a key for a service that must not act twice,
    /// and can record the step in the application's own transaction.
    pub fn step_with<T, E, K>(
        &self,
        step: impl Into<StepOptions>,
        code: impl FnOnce(Step<T>) -> Result<T, E>,
    ) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
        E: AnyError<K>,
    {
        block_on(self.step_as(Mode::Blocking, step.into(), |step| ready(code(step))))
    }

    /// [`step`](Self::step) for async code. The future is polled only if the step has not been recorded. Steps that are
    /// joined run side by side.
    pub fn step_async<T, E, K>(
        &self,
        step: impl Into<StepOptions>,
        code: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T>>
    where
        T: Serialize + DeserializeOwned,
        E: AnyError<K>,
    {
        self.step_with_async(step, |_| code)
    }

    /// [`step_with`](Self::step_with) for async code.
    pub fn step_with_async<T, E, K, F>(
        &self,
        step: impl Into<StepOptions>,
        code: impl FnOnce(Step<T>) -> F,
    ) -> impl Future<Output = Result<T>>
    where
        T: Serialize + DeserializeOwned,
        E: AnyError<K>,
        F: Future<Output = Result<T, E>>,
    {
        self.step_as(Mode::Async, step.into(), code)
    }

    fn step_as<T, E, K, F>(
        &self,
        mode: Mode,
        step: StepOptions,
        code: impl FnOnce(Step<T>) -> F,
    ) -> impl Future<Output = Result<T>>
    where
        T: Serialize + DeserializeOwned,
        E: AnyError<K>,
        F: Future<Output = Result<T, E>>,
    {
        let named = self.recorder(mode).name(TimelineKind::Step, &step.name);
        step::step(named, step.retries, |step| async {
            code(step).await.map_err(|error| error.classify())
        })
    }

    /// Waits without holding a worker. The task then runs again from the top, and this returns at once. The time counts
    /// from when the sleep was first reached.
    ///
    /// # Errors
    ///
    /// [`Error::Interrupted`](crate::Error::Interrupted) while the time has not passed. Pass that on with `?`.
    #[doc(alias = "timer")]
    pub fn sleep(&self, name: &str, duration: Duration) -> Result<()> {
        block_on(waits::sleep(
            self.recorder(Mode::Blocking).name(TimelineKind::Sleep, name),
            duration,
        ))
    }

    /// [`sleep`](Self::sleep) for async code. Once the task does nothing but wait, its future is dropped.
    pub fn sleep_async(
        &self,
        name: &str,
        duration: Duration,
    ) -> impl Future<Output = Result<()>> + use<> {
        waits::sleep(self.recorder(Mode::Async).name(TimelineKind::Sleep, name), duration)
    }

    /// Returns the value of the next [signal](Huey::signal) with this name, or `None` if there is none within `timeout`.
    /// It waits as [`sleep`](Self::sleep) does. [`Duration::MAX`] waits for ever.
    ///
    /// # Errors
    ///
    /// [`Error::Interrupted`](crate::Error::Interrupted) while it has to wait.
    /// [`Error::Invalid`](crate::Error::Invalid) if the value is not a `T`. The next wait then gets the next signal.
    #[doc(alias("event", "recv"))]
    pub fn wait_for_signal<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: Duration,
    ) -> Result<Option<T>> {
        block_on(waits::wait_for_signal(
            self.recorder(Mode::Blocking).name(TimelineKind::Wait, name),
            timeout,
        ))
    }

    /// [`wait_for_signal`](Self::wait_for_signal) for async code.
    pub fn wait_for_signal_async<T: DeserializeOwned>(
        &self,
        name: &str,
        timeout: Duration,
    ) -> impl Future<Output = Result<Option<T>>> + use<T> {
        waits::wait_for_signal(self.recorder(Mode::Async).name(TimelineKind::Wait, name), timeout)
    }

    /// Enqueues a call or a whole workflow once, and returns its result. It waits as [`sleep`](Self::sleep) does. If
    /// this task is revoked or cancelled, so is the call.
    ///
    /// # Errors
    ///
    /// [`Error::Failed`](crate::Error::Failed) if the call has finished without a result, or if an id that was chosen
    /// for it is in use. As with a [step](Self::step), the task can go on after that.
    /// [`Error::Interrupted`](crate::Error::Interrupted) while it has to wait.
    /// [`Error::Invalid`](crate::Error::Invalid) as for [`enqueue`](Self::enqueue), or if the call has this task's
    /// ordered or unique key.
    #[doc(alias("child", "invoke"))]
    pub fn call<T: DeserializeOwned>(&self, name: &str, call: Call<T>) -> Result<T> {
        block_on(call::call(
            self.recorder(Mode::Blocking).name(TimelineKind::Call, name),
            self.inherited_by(call).untyped,
        ))
    }

    /// [`call`](Self::call) for async code. Calls that are joined run side by side.
    pub fn call_async<T: DeserializeOwned>(
        &self,
        name: &str,
        call: Call<T>,
    ) -> impl Future<Output = Result<T>> + use<T> {
        call::call(
            self.recorder(Mode::Async).name(TimelineKind::Call, name),
            self.inherited_by(call).untyped,
        )
    }

    /// Completes the task as part of a transaction on the database that holds the tasks. Once that has committed, the
    /// task's function does not run again, even after a crash or an error. Commit, and then return the same result.
    ///
    /// # Errors
    ///
    /// [`Error::Storage`](crate::Error::Storage) if the task is no longer claimed by this consumer. The transaction then
    /// cannot commit. [`Error::Invalid`](crate::Error::Invalid) if the storage is not Postgres or SQLite, if `result`
    /// is not of the task's type, or if the task has used [`enqueue`](Self::enqueue).
    pub fn complete_in<T: Serialize + ?Sized>(
        &self,
        transaction: impl Transaction,
        result: &T,
    ) -> Result<()> {
        self.recorder(Mode::Blocking).complete(result)?.run(transaction).map(drop)
    }

    /// Like [`complete_in`](Self::complete_in), for any other database driver. This does not block.
    pub fn complete_statement<T: Serialize + ?Sized>(&self, result: &T) -> Result<Statement<()>> {
        self.recorder(Mode::Blocking).complete(result)?.into_statement()
    }

    pub(crate) fn recorder(&self, mode: Mode) -> Recorder {
        Recorder { task: self.0.clone(), mode }
    }
}

impl Huey {
    /// Sends a value to an unfinished task, which gets it from [`Context::wait_for_signal`]. A signal is kept until
    /// the task asks for it, and those of one name arrive in order. Returns false if the signal has a
    /// [key](Signal::key) and has been sent before.
    ///
    /// ```
    /// # #[huey::task] fn order(id: u64) {}
    /// # let huey = huey::Huey::builder("my-app").storage("memory://").build()?;
    /// let order = huey.enqueue(order::task(7))?;
    /// huey.signal(order.id(), "shipped", &"by air")?;
    ///
    /// let paid = huey::Signal::new("paid").key("event-18");
    /// assert!(huey.signal(order.id(), paid.clone(), &250)?);
    /// assert!(!huey.signal(order.id(), paid, &250)?);
    /// # Ok::<(), huey::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Error::NotFound`](crate::Error::NotFound) if the task is unknown. [`Error::Invalid`](crate::Error::Invalid) if
    /// it has finished, if the value cannot be written as JSON, or if the task would have more than 10,000 signals or
    /// 16 MiB of them.
    pub fn signal<T: Serialize + ?Sized>(
        &self,
        id: impl Into<TaskId>,
        signal: impl Into<Signal>,
        value: &T,
    ) -> Result<bool> {
        let signal = signals::entry(signal.into(), value, self.store.client.now())?;
        self.send_signal(&id.into(), &signal)
    }

    /// [`signal`](Self::signal) without blocking.
    pub async fn signal_async<T: Serialize + ?Sized>(
        &self,
        id: impl Into<TaskId>,
        signal: impl Into<Signal>,
        value: &T,
    ) -> Result<bool> {
        let (id, signal) =
            (id.into(), signals::entry(signal.into(), value, self.store.client.now())?);
        self.unblock(move |huey| huey.send_signal(&id, &signal)).await
    }

    fn send_signal(&self, id: &TaskId, signal: &Entry) -> Result<bool> {
        outbox::send(&self.producer, id, signal).inspect(|_| self.store.client.run_if_immediate())
    }

    /// Sends a signal as part of a transaction on the database that holds the tasks. A consumer passes it to the task
    /// about a second after the commit. If the task has finished or is unknown by then, the signal is dropped.
    ///
    /// # Errors
    ///
    /// [`Error::Invalid`](crate::Error::Invalid) if the storage is not Postgres or SQLite, or if the value cannot be
    /// written as JSON.
    pub fn signal_in<T: Serialize + ?Sized>(
        &self,
        transaction: impl Transaction,
        id: impl Into<TaskId>,
        signal: impl Into<Signal>,
        value: &T,
    ) -> Result<()> {
        self.post(id.into(), signal.into(), value)?.run(transaction).map(drop)
    }

    /// Like [`signal_in`](Self::signal_in), for any other database driver. This does not block.
    pub fn signal_statement<T: Serialize + ?Sized>(
        &self,
        id: impl Into<TaskId>,
        signal: impl Into<Signal>,
        value: &T,
    ) -> Result<Statement<()>> {
        self.post(id.into(), signal.into(), value)?.into_statement()
    }

    fn post<T: Serialize + ?Sized>(
        &self,
        id: TaskId,
        signal: Signal,
        value: &T,
    ) -> Result<Joined<()>> {
        outbox::post(&self.reader, id, &signals::entry(signal, value, self.store.client.now())?)
    }
}
