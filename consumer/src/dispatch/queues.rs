//! Which queues a claim asks for, in what order, and how many tasks from each.

use std::collections::{BTreeSet, HashMap};

use huey::Options;
use huey::internal::{Lane, Subject};

use crate::identity;
use crate::shared::Shared;

pub(super) struct Queues {
    /// The queues that had tasks at the last claim, and that this consumer serves.
    waiting: Vec<String>,
    /// Those asked for even when they were empty, which saves an idle consumer a round trip.
    usual: BTreeSet<String>,
    /// How many tasks each waiting queue is owed by its weight.
    credit: HashMap<String, f64>,
}

impl Queues {
    pub fn new(shared: &Shared) -> Self {
        let (huey, named) = (&shared.huey, &shared.settings.queues);
        let of_task = |task| huey.options(Some(task), &Options::new()).queue_name().to_owned();
        let usual = match named[..] {
            [] => huey.registry().tasks().iter().copied().map(of_task).collect(),
            _ => named.iter().map(|(queue, _)| queue.clone()).collect(),
        };
        Self { waiting: Vec::new(), usual, credit: HashMap::new() }
    }

    pub fn serves(shared: &Shared, name: &str) -> bool {
        let lane = Lane::parse(name);
        (shared.settings.serves(lane.queue) || lane.addressee().is_some())
            && lane.is_worth_trying(&shared.huey, &shared.name, identity::build)
            && !Self::is_paused(shared, name)
    }

    pub fn is_paused(shared: &Shared, name: &str) -> bool {
        shared.bench.board.notices().get(Subject::Queue, Lane::parse(name).queue).is_some()
    }

    /// Notes which queues have tasks, and says whether any of those was not asked for before.
    pub fn update(&mut self, shared: &Shared, mut waiting: Vec<String>) -> bool {
        waiting.retain(|name| Self::serves(shared, name));
        let is_new = |name| !self.usual.contains(name) && self.waiting.binary_search(name).is_err();
        let any_new = waiting.iter().any(is_new);
        self.credit.retain(|name, _| waiting.binary_search(name).is_ok());
        self.waiting = waiting;
        any_new
    }

    pub fn are_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// The turns of a claim for `wanted` tasks.
    pub fn turns(&mut self, named: &[(String, Option<u32>)], wanted: usize) -> Vec<(&str, usize)> {
        let setting = |name: &str| named.iter().position(|it| it.0 == Lane::parse(name).queue);
        let idle = self.usual.iter().filter(|name| self.waiting.binary_search(name).is_err());
        let mut all: Vec<&str> = self.waiting.iter().chain(idle).map(String::as_str).collect();
        let is_strict = !named.is_empty() && named.iter().all(|(_, weight)| weight.is_none());
        if is_strict || self.waiting.len() < 2 {
            // A lane is short, and would starve behind its own queue. Broadcasts come before all.
            all.sort_by_key(|name| {
                (
                    Lane::parse(name).addressee().is_none(),
                    setting(name),
                    Lane::parse(name).task.is_none(),
                )
            });
            return all.into_iter().map(|name| (name, wanted)).collect();
        }

        // Each waiting queue gets its share, in whole tasks, and carries the fraction over.
        let weight = |name: &str| f64::from(setting(name).and_then(|at| named[at].1).unwrap_or(1));
        let total: f64 = self.waiting.iter().map(|name| weight(name)).sum();
        let mut shares: Vec<(&str, usize, f64)> = Vec::new();
        for name in &self.waiting {
            let owed = self.credit.get(name).unwrap_or(&0.0) + wanted as f64 * weight(name) / total;
            shares.push((name, owed as usize, owed - owed.max(0.0).floor()));
        }
        shares.sort_by(|a, b| b.2.total_cmp(&a.2));
        let spare = wanted.saturating_sub(shares.iter().map(|share| share.1).sum());
        for (_, share, fraction) in shares.iter_mut().take(spare) {
            (*share, *fraction) = (*share + 1, *fraction - 1.0);
        }
        self.credit.extend(shares.iter().map(|(name, _, fraction)| ((*name).into(), *fraction)));
        // Whatever a queue cannot use of its share goes to the others.
        let shares = shares.into_iter().filter(|it| it.1 > 0).map(|(name, share, _)| (name, share));
        shares.chain(all.into_iter().map(|name| (name, wanted))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tasks taken from each of three endless queues by claims of `size`, 600 in all.
    fn taken(named: &[(&str, Option<u32>)], size: usize) -> [usize; 3] {
        let named: Vec<_> = named.iter().map(|&(queue, weight)| (queue.into(), weight)).collect();
        let waiting = vec!["a".into(), "b".into(), "c".into()];
        let mut queues = Queues { waiting, usual: BTreeSet::new(), credit: HashMap::new() };
        let mut taken = [0; 3];
        for _ in 0..600 / size {
            let mut left = size;
            for (queue, most) in queues.turns(&named, size) {
                taken[usize::from(queue.as_bytes()[0] - b'a')] += most.min(left);
                left -= most.min(left);
            }
        }
        taken
    }

    #[test]
    fn shares_follow_the_weights_whatever_the_size_of_a_claim() {
        for size in [1, 2, 5, 100] {
            assert_eq!(taken(&[], size), [200, 200, 200]);
            assert_eq!(
                taken(&[("c", Some(3)), ("a", None), ("b", Some(2))], size),
                [100, 200, 300]
            );
            assert_eq!(taken(&[("b", None), ("a", None), ("c", None)], size), [0, 600, 0]);
        }
    }
}
