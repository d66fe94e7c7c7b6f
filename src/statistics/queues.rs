//! Each queue's depth, and how long its oldest task has waited.

use std::collections::BTreeMap;

use huey_storage::{Cursor, State, Time};
use serde::Serialize;

use crate::life::Lane;
use crate::{Huey, Options, Result};

/// The oldest task is looked for among the first few of each of the highest priorities.
const FIRST: usize = 8;
const PRIORITIES: usize = 16;
/// With no consumer to move them, tasks that have come due stay among the scheduled.
const MOST_OVERDUE: usize = 200;

/// A queue that has pending tasks, is paused, or is named by one of this program's tasks.
#[derive(Debug, Clone, Default, Serialize)]
#[non_exhaustive]
pub struct Queue {
    /// Its name.
    pub name: String,
    /// Its tasks that are due.
    pub pending: u64,
    /// Those of them whose name or arguments a consumer could not read, by that name.
    pub set_aside: BTreeMap<String, u64>,
    /// How many seconds the oldest has been due. Only the 16 highest priorities are looked at.
    pub oldest: Option<f64>,
    /// Whether it is [paused](Huey::pause).
    pub paused: bool,
    /// How many live consumers serve it.
    pub consumers: usize,
}

impl Huey {
    /// The queues, by name.
    pub fn queues(&self) -> Result<Vec<Queue>> {
        let (link, mut queues) = (self.link(), BTreeMap::<String, Queue>::new());
        let now = link.time()?;
        let mut note = |place: &str, count: u64, due: Option<Time>| {
            let lane = Lane::parse(place);
            let queue = queues.entry(lane.queue.into()).or_default();
            queue.pending += count;
            if let Some(task) = lane.task.filter(|task| !task.is_empty()) {
                *queue.set_aside.entry(task.into()).or_default() += count;
            }
            let ages = due.map(|due| now.since(due).as_secs_f64()).into_iter().chain(queue.oldest);
            queue.oldest = ages.reduce(f64::max);
        };
        for (place, count) in link.read(|storage| storage.counts(State::Ready))? {
            note(&place, count, self.earliest_due(&place)?);
        }
        let mut after = None;
        for _ in 0..MOST_OVERDUE / FIRST {
            let page = link.read(|it| it.list(State::Scheduled, "", after.as_ref(), FIRST))?;
            let due: Vec<_> = page.iter().filter(|stored| stored.due <= now).collect();
            due.iter().for_each(|stored| note(&stored.task.queue, 1, Some(stored.due)));
            let Some(last) = due.get(FIRST - 1) else { break };
            after = Some(last.cursor());
        }
        let (paused, consumers) = (self.paused_queues()?, self.consumers()?);
        paused.iter().for_each(|queue| note(queue, 0, None));
        for task in self.registry().tasks() {
            note(self.options(Some(task), &Options::new()).queue_name(), 0, None);
        }
        let named = |(name, queue): (String, Queue)| Queue {
            paused: paused.contains(&name),
            consumers: consumers.iter().filter(|it| it.serves(&name)).count(),
            name,
            ..queue
        };
        Ok(queues.into_iter().map(named).collect())
    }

    fn earliest_due(&self, place: &str) -> Result<Option<Time>> {
        let (mut after, mut times) = (None, Vec::new());
        for _ in 0..PRIORITIES {
            let page =
                self.link().read(|it| it.list(State::Ready, place, after.as_ref(), FIRST))?;
            times.extend(page.iter().map(|stored| stored.due));
            let Some(last) = page.get(FIRST - 1) else { break };
            after = Some(Cursor { arrival: 1 << 52, ..last.cursor() });
        }
        Ok(times.into_iter().min())
    }
}
