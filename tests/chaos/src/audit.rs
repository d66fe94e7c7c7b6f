//! Compares a round's ledger with what the queue says happened. Each error starts with the number
//! of the guarantee, in docs/guarantees.md, that it shows to be broken.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use huey::storage::Time;
use huey::{FailureKind, Record, TaskState};

use crate::app::{LIMIT, RETRIES};
use crate::graphs::{self, Driven};
use crate::ledger::{Run, Stamp, Tag};
use crate::produce::{Accepted, Kind};
use crate::sagas::{self, Sent};

pub struct Round {
    pub accepted: Vec<Accepted>,
    pub graphs: Vec<Driven>,
    pub sagas: Vec<Sent>,
    pub runs: Vec<Run>,
    pub records: HashMap<String, Record>,
    /// How much the queue's totals of finished tasks rose during the round.
    pub counted: u64,
    /// Whether the round had no faults.
    pub is_calm: bool,
    /// Whether consumers of the last release ran during some of it.
    pub is_mixed: bool,
    /// The ids of the tasks whose results are too large for the storage.
    pub oversized: Vec<String>,
}

/// What a round's audit counted. The guarantees allow these repeats and crashes after a fault.
#[derive(Debug)]
pub struct Findings {
    pub tasks: usize,
    /// Runs of an attempt that had run before.
    pub repeats: usize,
    /// Tasks that failed because their worker or consumer died.
    pub crashed: usize,
    /// Runs in a consumer of the last release.
    pub by_release: usize,
}

impl Round {
    pub fn audit(&self) -> Result<Findings> {
        let (mut by_tag, mut attempts) = (HashMap::<Tag, Vec<&Run>>::new(), HashSet::new());
        let mut in_graphs = HashMap::<&str, Vec<&Run>>::new();
        let mut repeats = 0;
        for run in &self.runs {
            let is_ended = self.records.contains_key(&run.id);
            ensure!(is_ended, "1: {run:?} has left no record");
            if is_in_graph(run) {
                in_graphs.entry(&run.id).or_default().push(run);
                continue;
            }
            by_tag.entry(run.tag).or_default().push(run);
            repeats +=
                usize::from(run.task != sagas::TASK && !attempts.insert((&run.id, run.attempt)));
        }
        ensure!(!self.is_calm || repeats == 0, "4: {repeats} runs were repeated without a fault");
        // A step that was resumed has been counted each time that it finished.
        let resumed = Vec::from_iter(self.graphs.iter().map(|graph| graph.resumed));
        let (counted, kept) =
            (self.counted, self.records.len() as u64 + resumed.iter().flatten().sum::<u64>());
        let is_counted = counted == kept || counted > kept && resumed.contains(&None);
        ensure!(is_counted, "2, 3: {counted} ends were counted for {kept} records");
        self.graphs
            .iter()
            .try_for_each(|graph| graph.audit(&in_graphs, &self.records, self.is_calm))?;

        for call in &self.accepted {
            let runs = by_tag.get(&call.tag).map_or(&[][..], Vec::as_slice);
            self.call(call, runs).with_context(|| format!("{call:?} had the runs {runs:#?}"))?;
        }
        ensure!(!self.sagas.is_empty(), "13: no saga was enqueued");
        for saga in &self.sagas {
            saga.audit(
                by_tag.get(&saga.tag()).map_or(&[], Vec::as_slice),
                &self.records,
                self.is_calm,
            )?;
        }
        self.refused_results()?;
        self.holders()?;
        self.ticks()?;
        self.exclusion()?;
        // As docs/upgrading.md warns, the tasks that the last release passes on can lose their order and their unique keys.
        if !self.is_mixed {
            self.order()?;
            self.unique_keys()?;
        }
        let crashed = self.records.values().filter(|it| has_crashed(it)).count();
        ensure!(!self.is_calm || crashed == 0, "1: {crashed} tasks crashed without a fault");
        let by_release = self.runs.iter().filter(|run| !run.is_current_build).count();
        Ok(Findings { tasks: self.records.len(), repeats, crashed, by_release })
    }

    fn result(&self, id: &str) -> Option<Stamp> {
        self.records[id].result.as_ref()?.get().parse().ok()
    }

    /// Whether the queue accepted this run's outcome, which means that the run kept its claim.
    fn counts(&self, run: &Run) -> bool {
        self.result(&run.id) == Some(run.stamp)
    }

    fn call(&self, call: &Accepted, runs: &[&Run]) -> Result<()> {
        let record = self.records.get(&call.id).context("1: it was lost")?;
        let of = |task: &'static str| runs.iter().filter(move |run| run.task == task);
        let ids = |task| BTreeSet::from_iter(of(task).map(|run| run.id.as_str()));
        if call.is_duplicate {
            ensure!(matches!(call.kind, Kind::Unique), "1: it was taken for its own duplicate");
            ensure!(runs.is_empty(), "8: a duplicate ran");
            return Ok(());
        }
        let mut own = runs.iter().filter(|run| run.task == record.task);
        ensure!(own.all(|run| run.id == call.id), "4: it was stored twice");
        if matches!(call.kind, Kind::Once) {
            ensure!(runs.len() <= 1, "8: it may run at most once");
        }
        if has_crashed(record) {
            return Ok(());
        }
        if let Kind::Flaky(failures) = call.kind {
            let (made, wanted) = (record.attempts.len(), failures.min(RETRIES) as usize + 1);
            let seen = BTreeSet::from_iter(runs.iter().map(|run| run.attempt)).len();
            ensure!(made == wanted && seen == wanted, "2, 3: {made} attempts, and not {wanted}");
            if failures > RETRIES {
                ensure!(record.state == TaskState::Failed, "1: it is {}", record.state);
                return Ok(());
            }
        }
        let ran = runs.iter().find(|run| run.id == call.id && self.counts(run));
        let ran = ran.with_context(|| format!("1: no run gave its outcome, {record:?}"))?;
        ensure!(ran.lines.1.is_some(), "2: it has the result of a run that never ended");
        match call.kind {
            Kind::Delayed(time) => {
                ensure!(runs.iter().all(|run| run.time >= Time::from(time)), "5: it began early");
            }
            Kind::Parent => {
                let children = BTreeSet::from_iter(record.children.iter().map(|it| it.as_str()));
                let ended = children.iter().all(|id| self.records.contains_key(*id));
                ensure!(children.len() == 1 && ended, "2: its follow-up was lost");
                let has_run =
                    |id: &&str| self.result(id).is_some() || has_crashed(&self.records[*id]);
                ensure!(children.iter().all(has_run), "2: its follow-up never ran");
                let is_its = ids("after").is_subset(&children);
                let is_fed = of("after").all(|run| run.inputs == [ran.stamp]);
                ensure!(is_its && is_fed, "3: a run that was refused has a follow-up");
            }
            Kind::Chord(members) => {
                let results: Option<BTreeSet<_>> =
                    ids("member").into_iter().map(|id| self.result(id)).collect();
                let results = results.filter(|it| it.len() as u64 == members);
                let is_fed = |run: &&Run| Some(run.inputs.iter().copied().collect()) == results;
                ensure!(of("after").all(is_fed), "7: the callback lacks its members' results");
            }
            _ => {}
        }
        Ok(())
    }

    /// Checks that each task whose result is too large for the storage has a record that says so.
    fn refused_results(&self) -> Result<()> {
        for record in self.oversized.iter().map(|id| self.records.get(id)) {
            let failure = record.and_then(|it| it.failure.as_ref()).map(ToString::to_string);
            let is_explained =
                failure.as_ref().is_some_and(|it| it.contains("the storage refused its outcome"));
            ensure!(
                is_explained || record.is_some_and(has_crashed),
                "10: a refused result gave {failure:?}"
            );
        }
        Ok(())
    }

    /// Checks that once a task has been taken from a consumer, no earlier run decides its outcome.
    fn holders(&self) -> Result<()> {
        let counted = self.runs.iter().filter(|run| self.counts(run));
        let counted: HashMap<_, _> = counted.map(|run| ((&run.id, run.attempt), run)).collect();
        for run in self.runs.iter().filter(|run| !is_in_graph(run)) {
            let ousted = counted.get(&(&run.id, run.attempt)).filter(|it| it.strikes < run.strikes);
            ensure!(ousted.is_none(), "3: {ousted:?} gave the outcome of {run:?}");
        }
        Ok(())
    }

    /// Checks that no run of an ordered task has started before the accepted run of the one before it ended.
    /// A consumer that was presumed dead may still run a task after the next has started.
    fn order(&self) -> Result<()> {
        let ordered = || self.runs.iter().filter(|run| run.task == "ordered");
        let accepted = ordered().filter(|run| self.counts(run));
        let accepted =
            BTreeMap::from_iter(accepted.map(|run| ((run.inputs[0], run.tag.number), run)));
        ensure!(!accepted.is_empty(), "11: no ordered task ran");
        for run in ordered() {
            let key = run.inputs[0];
            if let Some((_, before)) = accepted.range((key, 0)..(key, run.tag.number)).next_back() {
                ensure!(before.lines.1 < Some(run.lines.0), "11: {run:?} has overtaken {before:?}");
            }
        }
        Ok(())
    }

    fn ticks(&self) -> Result<()> {
        let ticks = self.runs.iter().filter(|run| run.task == "tick");
        let ticks = BTreeSet::from_iter(ticks.map(|run| (run.tag.number, &run.id)));
        let seconds = Vec::from_iter(ticks.iter().map(|(second, _)| *second));
        let is_even = seconds.len() > 1 && seconds.windows(2).all(|pair| pair[0] + 1 == pair[1]);
        ensure!(is_even, "6: the ticks were {seconds:?}");
        Ok(())
    }

    /// Checks limits and locks. A run whose consumer was presumed dead may overlap any
    /// other, so only runs whose outcome was accepted are compared.
    fn exclusion(&self) -> Result<()> {
        let counted = |task| self.runs.iter().filter(move |it| it.task == task && self.counts(it));
        for (task, most) in [("limited", LIMIT), ("locked", 1)] {
            let mut open = Vec::new();
            for run in counted(task) {
                open.retain(|earlier: &&Run| earlier.lines.1 > Some(run.lines.0));
                open.push(run);
                ensure!(open.len() <= most, "8: these ran at once: {open:#?}");
            }
        }
        Ok(())
    }

    /// A unique task holds its key from before its first run until after its accepted run.
    fn unique_keys(&self) -> Result<()> {
        let counted = self.runs.iter().filter(|run| run.task == "unique" && self.counts(run));
        let ends: HashMap<_, _> = counted.map(|run| (&run.id, run.lines.1)).collect();
        let (mut seen, mut holders) = (HashSet::new(), HashMap::new());
        for run in self.runs.iter().filter(|run| run.task == "unique" && seen.insert(&run.id)) {
            let earlier = holders.insert(run.inputs[0], run);
            let end = earlier.and_then(|earlier| *ends.get(&earlier.id)?);
            ensure!(end < Some(run.lines.0), "8: {earlier:?} and {run:?} had one key");
        }
        Ok(())
    }
}

fn is_in_graph(run: &Run) -> bool {
    graphs::TASKS.contains(&run.task.as_str())
}

/// Whether a task failed because a worker or consumer died, under it or under an earlier step.
fn has_crashed(record: &Record) -> bool {
    record.failure.as_ref().is_some_and(|it| it.origin().kind() == FailureKind::Crash)
}
