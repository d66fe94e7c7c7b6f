//! Groups the transactions of one commit into a few steps, so that Redis and Postgres can apply
//! each step with a few bulk commands instead of several commands for each transaction.
//!
//! A step holds many guards or operations of one kind, stored as columns. Each guard or operation
//! goes into the earliest step of its kind that follows everything it depends on. The steps
//! therefore give the same result as running the transactions in order. For example, a commit that
//! finishes a thousand unrelated tasks has three steps.

use std::collections::BTreeMap;

use crate::place::PlaceColumns;
use crate::time::ttl_micros;
use crate::{Capacity, Guard, Op, Place, Txn, Verdict};

/// What a step does. Each variant lists the columns of its step.
///
/// Steps are planned in rounds. A round has one position for each kind, in the order below.
/// Positions that get no row are left out of the plan.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Checks a task's token and removes the task, with one look-up for both. It is used when that
    /// check is the transaction's only guard. Texts: id. Numbers: token.
    Finish,
    /// Texts: id. Numbers: guard, token.
    IfToken,
    /// Texts: key. Numbers: guard, 1 if a value is expected. Blobs: that value.
    IfKey,
    /// Texts: line, holder. Numbers: guard, limit.
    IfRoom,
    /// Texts: id.
    Remove,
    /// Texts: id, queue, line. Numbers: how, time (see [`PlaceColumns`]), strikes.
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

const STEPS_PER_ROUND: usize = Kind::Add as usize + 1;

impl Kind {
    /// The name by which `commit.lua` and `commit.sql` know this kind.
    pub fn name(self) -> &'static str {
        match self {
            Self::Finish => "finish",
            Self::IfToken => "if_token",
            Self::IfKey => "if_key",
            Self::IfRoom => "if_room",
            Self::Remove => "remove",
            Self::Requeue => "requeue",
            Self::Rewrite => "rewrite",
            Self::Push => "push",
            Self::Delete => "delete",
            Self::Put => "put",
            Self::Release => "release",
            Self::Take => "take",
            Self::Resize => "resize",
            Self::Add => "add",
        }
    }

    /// The first position, at or after `earliest`, that is reserved for a step of this kind.
    fn first_position_from(self, earliest: usize) -> usize {
        let round_start = earliest - earliest % STEPS_PER_ROUND;
        let position = round_start + self as usize;
        if position >= earliest { position } else { position + STEPS_PER_ROUND }
    }
}

/// Guards or operations of one kind. Each is a row, and has one item in every column.
#[derive(Debug)]
pub(crate) struct Step<'a> {
    pub kind: Kind,
    /// The index of each row's transaction. The server skips the rows of a transaction whose guard
    /// has failed.
    pub txns: Vec<i64>,
    pub texts: Vec<Vec<&'a str>>,
    pub numbers: Vec<Vec<i64>>,
    pub blobs: Vec<&'a [u8]>,
}

/// Something that rows read or write, and whose order of use must therefore be kept.
#[derive(PartialEq, Eq, Hash)]
enum Resource<'a> {
    /// A task, and the permits held under its id.
    Task(&'a str),
    Key(&'a str),
    /// A line's permits and parked tasks.
    Line(&'a str),
    Capacity(&'a str),
    /// Stands for the lines whose permits a removal or requeue releases. Only the server knows
    /// which lines those are.
    AnyLine,
}

/// How a row uses a resource. Two rows that use one resource may be reordered only if their
/// accesses are equal and not `Exclusive`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Exclusive,
    Read,
    /// The number tells apart writes that must keep their order, such as additions with different
    /// times to live.
    Write(i64),
}

/// The latest accesses to one resource that may be reordered among themselves.
struct AccessGroup {
    access: Access,
    /// The earliest position for another access of this group.
    from: usize,
    /// The earliest position for an access that must follow this group.
    until: usize,
}

#[derive(Default)]
struct Planner<'a> {
    steps: BTreeMap<usize, Step<'a>>,
    groups: foldhash::HashMap<Resource<'a>, AccessGroup>,
    /// The position of the latest push. No later push may go before it, because the order of pushes
    /// is the tasks' order of arrival.
    last_push: usize,
    /// The index of the transaction that is being planned.
    txn: i64,
    /// The first position after the current transaction's guards.
    after_guards: usize,
}

/// Returns the steps for `txns`, in the order in which the server must apply them.
pub(crate) fn plan(txns: &[Txn]) -> Vec<Step<'_>> {
    let mut planner = Planner::default();
    planner.groups.reserve(2 * txns.len());
    for (index, txn) in txns.iter().enumerate() {
        planner.txn = index as i64;
        planner.after_guards = 0;
        let (last_guard, ops) = match (txn.guards(), txn.ops()) {
            ([Guard::Token { id, token }], [Op::Remove { id: removed }, ops @ ..])
                if id == removed =>
            {
                let accesses = [
                    (Resource::Task(id), Access::Exclusive),
                    (Resource::AnyLine, Access::Write(0)),
                ];
                (
                    Some(planner.row(Kind::Finish, accesses, &[id], &[token.bits() as i64], None)),
                    ops,
                )
            }
            (guards, ops) => {
                let guards = guards.iter().enumerate();
                (guards.map(|(index, guard)| planner.guard(index as i64, guard)).max(), ops)
            }
        };
        planner.after_guards = last_guard.map_or(0, |position| position + 1);
        ops.iter().for_each(|op| planner.op(op));
    }
    planner.steps.into_values().collect()
}

impl<'a> Planner<'a> {
    fn guard(&mut self, index: i64, guard: &'a Guard) -> usize {
        match guard {
            Guard::Token { id, token } => {
                let accesses = [(Resource::Task(id), Access::Read)];
                self.row(Kind::IfToken, accesses, &[id], &[index, token.bits() as i64], None)
            }
            Guard::Key { key, value } => {
                let accesses = [(Resource::Key(key), Access::Read)];
                let expected = Some(value.as_deref().unwrap_or_default());
                self.row(Kind::IfKey, accesses, &[key], &[index, value.is_some().into()], expected)
            }
            Guard::Room { line, holder, limit } => {
                let accesses =
                    [(Resource::Line(line), Access::Read), (Resource::AnyLine, Access::Read)];
                self.row(Kind::IfRoom, accesses, &[line, holder], &[index, (*limit).into()], None)
            }
        }
    }

    fn op(&mut self, op: &'a Op) {
        let task = |id| (Resource::Task(id), Access::Exclusive);
        let key = |key| [(Resource::Key(key), Access::Exclusive)];
        let line = |line| (Resource::Line(line), Access::Write(0));
        let any_line = (Resource::AnyLine, Access::Write(0));
        match op {
            Op::Remove { id } => self.row(Kind::Remove, [task(id), any_line], &[id], &[], None),
            Op::Requeue { id, queue, place, strikes } => {
                let PlaceColumns { how, time, line: onto } = self.destination(place);
                let numbers = [how, time, (*strikes).into()];
                self.row(Kind::Requeue, [task(id), any_line], &[id, queue, onto], &numbers, None)
            }
            Op::Rewrite { id, body } => self.row(Kind::Rewrite, [task(id)], &[id], &[], Some(body)),
            Op::Push { task: new, place } => {
                let PlaceColumns { how, time, line: onto } = self.destination(place);
                let texts = [&*new.id, &new.queue, onto, &new.name, &new.group];
                let numbers = [how, time, new.priority.into()];
                let body = Some(&*new.body);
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
                self.row(Kind::Put, key(name), &[name], &[ttl_micros(*ttl)], Some(value))
            }
            Op::Add { key, amount, ttl } => {
                // With a ttl of zero, the key has expired before the next addition, which starts
                // from zero again. Such additions cannot be summed in one step.
                let access = if ttl_micros(*ttl) == 0 {
                    Access::Exclusive
                } else {
                    Access::Write(ttl_micros(*ttl))
                };
                let accesses = [(Resource::Key(key), access)];
                self.row(Kind::Add, accesses, &[key], &[ttl_micros(*ttl), *amount], None)
            }
            Op::Release { line: name, holder } => {
                self.row(Kind::Release, [line(name), task(holder)], &[name, holder], &[], None)
            }
            Op::Take { line: name, holder, ttl } => {
                let accesses = [line(name), task(holder)];
                self.row(Kind::Take, accesses, &[name, holder], &[ttl_micros(*ttl)], None)
            }
            Op::Resize { line, capacity } => self.resize(line, *capacity),
        };
    }

    /// Returns the columns of `place`. Parking a task also sets its line's capacity, so this adds a
    /// `Resize` row for that.
    fn destination(&mut self, place: &'a Place) -> PlaceColumns<'a> {
        if let Place::Line(line, capacity) = place {
            self.resize(line, *capacity);
        }
        place.columns()
    }

    fn resize(&mut self, line: &'a str, capacity: Capacity) -> usize {
        let accesses = [(Resource::Capacity(line), Access::Write(capacity.number()))];
        self.row(Kind::Resize, accesses, &[line], &[capacity.number()], None)
    }

    /// Adds a row to the earliest step that `accesses` allow, and returns that step's position.
    fn row<const N: usize>(
        &mut self,
        kind: Kind,
        accesses: [(Resource<'a>, Access); N],
        texts: &[&'a str],
        numbers: &[i64],
        blob: Option<&'a [u8]>,
    ) -> usize {
        let open_from =
            accesses.each_ref().map(|(resource, access)| match self.groups.get(resource) {
                Some(group) if group.access == *access && *access != Access::Exclusive => {
                    group.from
                }
                Some(group) => group.until,
                None => 0,
            });
        let order = if kind == Kind::Push { self.last_push } else { 0 };
        let earliest = open_from.into_iter().fold(self.after_guards.max(order), usize::max);
        let position = kind.first_position_from(earliest);
        for ((resource, access), from) in accesses.into_iter().zip(open_from) {
            let group =
                self.groups.entry(resource).or_insert(AccessGroup { access, from, until: 0 });
            *group = AccessGroup { access, from, until: group.until.max(position + 1) };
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

/// A guard that the server found not to hold.
pub(crate) struct FailedGuard {
    /// The index of its transaction in the commit.
    pub txn: usize,
    /// Its index in that transaction.
    pub guard: usize,
    /// The key's value, if the guard is on a key that has one.
    pub found: Option<Vec<u8>>,
}

/// Returns the verdicts of `count` transactions. If several guards of one transaction failed, its
/// verdict names the first.
pub(crate) fn verdicts(
    count: usize,
    failures: impl IntoIterator<Item = FailedGuard>,
) -> Vec<Verdict> {
    let mut verdicts = vec![Verdict::Applied; count];
    for FailedGuard { txn, guard, found } in failures {
        match verdicts.get_mut(txn) {
            Some(Verdict::Refused { guard: first, .. }) if *first < guard => {}
            Some(verdict) => *verdict = Verdict::Refused { guard, found },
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
