//! Turns a batch into a few steps that a server can apply as sets.
//!
//! A step is many guards or operations of one kind, in columns. Each goes into the earliest step
//! of its kind that comes after everything it depends on, so the steps give the same result as the
//! transactions in order. A thousand unrelated finishes are three steps.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::time::micros;
use crate::{Capacity, Guard, Op, Place, Time, Txn, Verdict};

/// In the order in which steps follow one another, round and round.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A transaction's only guard, on a token, and the removal of that task: one look-up for both.
    /// Texts: id. Numbers: token.
    Finish,
    /// Texts: id. Numbers: guard, token.
    IfToken,
    /// Texts: key. Numbers: guard, 1 if a value is expected. Blobs: that value.
    IfKey,
    /// Texts: line, holder. Numbers: guard, limit.
    IfRoom,
    /// Texts: id.
    Remove,
    /// Texts: id, queue, line. Numbers: how, time (see [`Place::columns`]), strikes.
    Requeue,
    /// Texts: id. Blobs: body.
    Rewrite,
    /// Texts: id, queue, line, name, group. Numbers: how, time, priority. Blobs: body.
    Push,
    /// Texts: key.
    Delete,
    /// Texts: key. Numbers: ttl. Blobs: value.
    Put,
    /// Texts: line, holder.
    Release,
    /// Texts: line, holder. Numbers: ttl.
    Take,
    /// Texts: line. Numbers: capacity. A line may come twice, with the same capacity.
    Resize,
    /// Texts: key. Numbers: ttl, amount. A key may come twice, with the same ttl.
    Add,
}

const KINDS: usize = Kind::Add as usize + 1;

impl Kind {
    pub fn name(self) -> &'static str {
        const NAMES: [&str; KINDS] = [
            "finish", "if_token", "if_key", "if_room", "remove", "requeue", "rewrite", "push",
            "delete", "put", "release", "take", "resize", "add",
        ];
        NAMES[self as usize]
    }
}

#[derive(Debug)]
pub(crate) struct Step<'a> {
    pub kind: Kind,
    /// Each row's transaction. Operations of one that a guard has refused are skipped.
    pub txns: Vec<i64>,
    pub texts: Vec<Vec<&'a str>>,
    pub numbers: Vec<Vec<i64>>,
    pub blobs: Vec<&'a [u8]>,
}

#[derive(PartialEq, Eq, Hash)]
enum Resource<'a> {
    /// A task, and the permits held under its id.
    Task(&'a str),
    Key(&'a str),
    /// A line's permits and parked tasks.
    Line(&'a str),
    Capacity(&'a str),
    /// The lines that a removal or requeue touches, which only the server knows.
    AnyLine,
}

/// Uses of one resource may pass each other only if they are equal and not `Alone`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Alone,
    Read,
    Write(i64),
}

/// The latest run of uses that may pass each other: the first position open to it, and the first
/// after it.
struct Run {
    usage: Use,
    from: usize,
    until: usize,
}

#[derive(Default)]
struct Planner<'a> {
    steps: BTreeMap<usize, Step<'a>>,
    runs: foldhash::HashMap<Resource<'a>, Run>,
    /// Pushes keep their order, since it is the order of arrival.
    last_push: usize,
    txn: i64,
    /// The first position after the current transaction's guards.
    guarded: usize,
}

pub(crate) fn plan(txns: &[Txn]) -> Vec<Step<'_>> {
    let mut planner = Planner::default();
    planner.runs.reserve(2 * txns.len());
    for (index, txn) in txns.iter().enumerate() {
        (planner.txn, planner.guarded) = (index as i64, 0);
        let (last_guard, ops) = match (txn.guards(), txn.ops()) {
            ([Guard::Token { id, token }], [Op::Remove { id: removed }, ops @ ..])
                if id == removed =>
            {
                let uses = [(Resource::Task(id), Use::Alone), (Resource::AnyLine, Use::Write(0))];
                (Some(planner.row(Kind::Finish, uses, &[id], &[token.bits() as i64], None)), ops)
            }
            (guards, ops) => {
                let guards = guards.iter().enumerate();
                (guards.map(|(index, guard)| planner.guard(index as i64, guard)).max(), ops)
            }
        };
        planner.guarded = last_guard.map_or(0, |position| position + 1);
        ops.iter().for_each(|op| planner.op(op));
    }
    planner.steps.into_values().collect()
}

impl<'a> Planner<'a> {
    fn guard(&mut self, index: i64, guard: &'a Guard) -> usize {
        match guard {
            Guard::Token { id, token } => {
                let uses = [(Resource::Task(id), Use::Read)];
                self.row(Kind::IfToken, uses, &[id], &[index, token.bits() as i64], None)
            }
            Guard::Key { key, value } => {
                let uses = [(Resource::Key(key), Use::Read)];
                let expected = Some(value.as_deref().unwrap_or_default());
                self.row(Kind::IfKey, uses, &[key], &[index, value.is_some().into()], expected)
            }
            Guard::Room { line, holder, limit } => {
                let uses = [(Resource::Line(line), Use::Read), (Resource::AnyLine, Use::Read)];
                self.row(Kind::IfRoom, uses, &[line, holder], &[index, (*limit).into()], None)
            }
        }
    }

    fn op(&mut self, op: &'a Op) {
        let task = |id| (Resource::Task(id), Use::Alone);
        let key = |key| [(Resource::Key(key), Use::Alone)];
        let line = |line| (Resource::Line(line), Use::Write(0));
        let any_line = (Resource::AnyLine, Use::Write(0));
        match op {
            Op::Remove { id } => self.row(Kind::Remove, [task(id), any_line], &[id], &[], None),
            Op::Requeue { id, queue, place, strikes } => {
                let (how, time, onto) = self.destination(place);
                let numbers = [how, time, (*strikes).into()];
                self.row(Kind::Requeue, [task(id), any_line], &[id, queue, onto], &numbers, None)
            }
            Op::Rewrite { id, body } => self.row(Kind::Rewrite, [task(id)], &[id], &[], Some(body)),
            Op::Push { task: new, place } => {
                let (how, time, onto) = self.destination(place);
                let texts = [&*new.id, &new.queue, onto, &new.name, &new.group];
                let (numbers, body) = ([how, time, new.priority.into()], Some(&*new.body));
                self.last_push = match place {
                    Place::Line(..) => {
                        self.row(Kind::Push, [task(&new.id), line(onto)], &texts, &numbers, body)
                    }
                    _ => self.row(Kind::Push, [task(&new.id)], &texts, &numbers, body),
                };
                self.last_push
            }
            Op::Delete { key: name } => self.row(Kind::Delete, key(name), &[name], &[], None),
            Op::Put { key: name, value, ttl } => {
                self.row(Kind::Put, key(name), &[name], &[life(*ttl)], Some(value))
            }
            Op::Add { key, amount, ttl } => {
                // What expires at once is not added to, so those cannot be summed together.
                let usage = if life(*ttl) == 0 { Use::Alone } else { Use::Write(life(*ttl)) };
                let uses = [(Resource::Key(key), usage)];
                self.row(Kind::Add, uses, &[key], &[life(*ttl), *amount], None)
            }
            Op::Release { line: name, holder } => {
                self.row(Kind::Release, [line(name), task(holder)], &[name, holder], &[], None)
            }
            Op::Take { line: name, holder, ttl } => {
                let uses = [line(name), task(holder)];
                self.row(Kind::Take, uses, &[name, holder], &[life(*ttl)], None)
            }
            Op::Resize { line, capacity } => self.resize(line, *capacity),
        };
    }

    /// A place as columns. Parking also sets the line's capacity, which is a row of its own.
    fn destination(&mut self, place: &'a Place) -> (i64, i64, &'a str) {
        if let Place::Line(line, capacity) = place {
            self.resize(line, *capacity);
        }
        place.columns()
    }

    fn resize(&mut self, line: &'a str, capacity: Capacity) -> usize {
        let uses = [(Resource::Capacity(line), Use::Write(capacity.number()))];
        self.row(Kind::Resize, uses, &[line], &[capacity.number()], None)
    }

    /// Adds a row to the earliest step that `uses` allow, and returns that step's position.
    fn row<const N: usize>(
        &mut self,
        kind: Kind,
        uses: [(Resource<'a>, Use); N],
        texts: &[&'a str],
        numbers: &[i64],
        blob: Option<&'a [u8]>,
    ) -> usize {
        let open_from = uses.each_ref().map(|(resource, usage)| match self.runs.get(resource) {
            Some(run) if run.usage == *usage && *usage != Use::Alone => run.from,
            Some(run) => run.until,
            None => 0,
        });
        let order = if kind == Kind::Push { self.last_push } else { 0 };
        let earliest = open_from.into_iter().fold(self.guarded.max(order), usize::max);
        let position = earliest + (kind as usize + KINDS - earliest % KINDS) % KINDS;
        for ((resource, usage), from) in uses.into_iter().zip(open_from) {
            let run = self.runs.entry(resource).or_insert(Run { usage, from, until: 0 });
            *run = Run { usage, from, until: run.until.max(position + 1) };
        }

        let step = self.steps.entry(position).or_insert_with(|| Step {
            kind,
            txns: Vec::new(),
            texts: vec![Vec::new(); texts.len()],
            numbers: vec![Vec::new(); numbers.len()],
            blobs: Vec::new(),
        });
        step.txns.push(self.txn);
        step.texts.iter_mut().zip(texts).for_each(|(column, text)| column.push(text));
        step.numbers.iter_mut().zip(numbers).for_each(|(column, number)| column.push(*number));
        step.blobs.extend(blob);
        position
    }
}

/// A time to live in microseconds. Servers cap the expiry at [`Time::MAX`], which is never.
fn life(ttl: Option<Duration>) -> i64 {
    ttl.map_or(Time::MAX.micros(), micros)
}

/// A guard that failed: its transaction, its index there, and what it found.
pub(crate) type FailedGuard = (i64, i64, Option<Vec<u8>>);

/// The verdicts of `count` transactions.
pub(crate) fn verdicts(
    count: usize,
    failures: impl IntoIterator<Item = FailedGuard>,
) -> Vec<Verdict> {
    let mut verdicts = vec![Verdict::Applied; count];
    for (txn, guard, found) in failures {
        match verdicts.get_mut(txn as usize) {
            Some(Verdict::Refused { guard: first, .. }) if *first < guard as usize => {}
            Some(verdict) => *verdict = Verdict::Refused { guard: guard as usize, found },
            None => {}
        }
    }
    verdicts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Task, Token};

    fn shape(txns: &[Txn]) -> Vec<(&'static str, usize)> {
        plan(txns).iter().map(|step| (step.kind.name(), step.txns.len())).collect()
    }

    #[test]
    fn a_thousand_finishes_of_one_chord_are_one_step_of_each_kind() {
        let finish = |id: String| {
            let follow_up = Task { id: format!("after {id}"), ..Task::default() };
            let txn = Txn::new().remove(&id, Token::default()).put(&id, "done", None);
            txn.add("completed", 1, None).release("chord", id).push(follow_up, Place::Now)
        };
        let txns: Vec<_> = (0..1000).map(|n| finish(n.to_string())).collect();
        let kinds = ["finish", "push", "put", "release", "add"];
        assert_eq!(shape(&txns), kinds.map(|kind| (kind, 1000)));
    }

    #[test]
    fn a_guard_waits_for_an_earlier_write_to_its_key() {
        let once = |key| Txn::new().if_key(key, None).put(key, "taken", None);
        let steps = [("if_key", 2), ("put", 2), ("if_key", 1), ("put", 1)];
        assert_eq!(shape(&[once("a"), once("a"), once("b")]), steps);
    }
}
