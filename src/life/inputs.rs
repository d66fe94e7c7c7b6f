//! How outcomes pass between the steps of a workflow. A step that ends writes its outcome for each
//! that waits for it, and gives up its permit on that one's gate. So a step is claimed once, when
//! all before it have ended, and the outcomes are then read into its arguments.

use std::collections::VecDeque;

use huey_storage::{Time, Txn};
use serde::{Deserialize, Serialize};

use super::{Ending, Job, Opened, Report};
use crate::link::Link;
use crate::message::{self, Gate, LARGEST, Shape, Waits, header_json};
use crate::{Failure, FailureKind, Huey, Result, codec, keys};

/// More inputs than this are deleted after their step's end, and not as part of it.
const DELETED_AT_ONCE: usize = 100;
const LONGEST_READ: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Input {
    from: String,
    finished: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    failure: Option<Failure>,
}

impl Opened {
    pub(super) fn feed(
        &self,
        huey: &Huey,
        finished: Time,
        outcome: Result<&[u8], &Failure>,
    ) -> Txn {
        let mut txn = self.header.release_gates();
        for feed in &self.header.feeds {
            let from = self.stored.task.id.clone();
            let input = header_json(&Input { from, finished, failure: outcome.err().cloned() });
            let result = outcome.ok().filter(|_| !feed.bare).unwrap_or_default();
            let key = self.header.gate(&feed.to).input(feed.index);
            let sealed = huey.config.sealer.seal(&[b"input", key.as_bytes()], &[&input, result]);
            txn = txn.put(key, sealed, None);
        }
        txn
    }

    pub(super) fn spend_inputs(&self) -> Txn {
        let Some(Waits { count, read, .. }) = self.header.waits else { return Txn::new() };
        let gate = self.header.gate(&self.stored.task.id);
        if read && count <= DELETED_AT_ONCE {
            (0..count).fold(Txn::new(), |txn, index| txn.delete(gate.input(index)))
        } else {
            Txn::new().put([keys::SPENT, &gate.0].concat(), "", None)
        }
    }
}

/// Deletes the inputs of steps that have ended, also those that arrive afterwards.
pub(crate) fn clear_spent(link: &Link) -> Result<()> {
    for (gate, _) in link.scan_all(keys::SPENT)? {
        let gate = Gate(gate);
        let is_last = link.read(|storage| storage.holders(&gate.line()))?.is_empty();
        while let page @ [_, ..] = &link.read(|it| it.scan(&gate.input(""), "", LONGEST_READ))?[..]
        {
            link.apply(page.iter().fold(Txn::new(), |txn, (key, _)| txn.delete(key)))?;
        }
        if is_last {
            link.apply(Txn::new().delete([keys::SPENT, &gate.0].concat()))?;
        }
    }
    Ok(())
}

/// Reads the inputs of some jobs in order, many at a time while they are small.
pub(super) struct Reader<'a> {
    link: &'a Link,
    keys: VecDeque<String>,
    read: VecDeque<(String, Option<Vec<u8>>)>,
    stride: usize,
    pub bytes: usize,
}

impl<'a> Reader<'a> {
    pub fn new(link: &'a Link, jobs: &[Job]) -> Self {
        let inputs = |job: &Job| {
            let gate = job.header.gate(&job.stored.task.id);
            (0..job.header.waits.map_or(0, |waits| waits.count)).map(move |index| gate.input(index))
        };
        Self {
            link,
            keys: jobs.iter().flat_map(inputs).collect(),
            read: VecDeque::new(),
            stride: 8,
            bytes: 0,
        }
    }

    fn next(&mut self) -> Result<(String, Option<Vec<u8>>)> {
        if self.read.is_empty() {
            let keys: Vec<_> = self.keys.drain(..self.stride.min(self.keys.len())).collect();
            let values = self.link.get(&keys)?;
            let bytes: usize = values.iter().flatten().map(Vec::len).sum();
            self.stride = (self.stride * (1 << 20) / bytes.max(1))
                .clamp(1, LONGEST_READ.min(8 * self.stride));
            self.bytes += bytes;
            self.read.extend(keys.into_iter().zip(values));
        }
        Ok(self.read.pop_front().unwrap_or_default())
    }
}

/// The outcomes that a step waited for.
#[derive(Default)]
pub(super) struct Gathered {
    /// As many as fit, and their size.
    items: Vec<Vec<u8>>,
    bytes: usize,
    /// The first failure among them.
    failure: Option<Failure>,
    ready: Time,
}

impl Job {
    pub(super) fn gather(&self, huey: &Huey, reader: &mut Reader<'_>) -> Result<Gathered> {
        let mut all = Gathered::default();
        let Some(Waits { count, shape, .. }) = self.header.waits else { return Ok(all) };
        for index in 0..count {
            let (key, sealed) = reader.next()?;
            let (input, result) = open(huey, &key, sealed.as_deref().unwrap_or_default())
                .unwrap_or_else(|| {
                    let lost =
                        Failure::new(FailureKind::Error, "its outcome is lost, or not signed");
                    (
                        Input {
                            from: format!("number {}", index + 1),
                            finished: Time::ZERO,
                            failure: Some(lost),
                        },
                        Vec::new(),
                    )
                });
            all.ready = all.ready.max(input.finished);
            let item = match (shape, &input.failure) {
                (Shape::Results, None) => codec::ok(&result),
                (Shape::Results, Some(failure)) => header_json(&Err::<(), _>(failure.origin())),
                _ => result,
            };
            if all.bytes <= LARGEST {
                all.bytes += item.len();
                all.items.push(item);
            }
            all.failure =
                all.failure.or(input.failure.map(|failure| failure.passed_on(&input.from)));
        }
        Ok(all)
    }

    /// The job with its inputs among its arguments, or else how it ends without running.
    pub(super) fn fill(
        mut self,
        huey: &Huey,
        all: Gathered,
        report: Report<'_>,
    ) -> Result<Self, Box<Ending>> {
        let Some(waits) = &mut self.opened.header.waits else { return Ok(self) };
        waits.read = true;
        let first = match (waits.shape, all.failure) {
            (Shape::Failure, None) => return Err(self.erase(huey, report, Ok(b"null")).into()),
            (Shape::Failure, Some(failure)) => Some(header_json(failure.origin())),
            (Shape::Results, _) | (Shape::Values, None) => Some(codec::list(&all.items)),
            (_, Some(failure)) => return Err(self.close(huey, report, Err(failure)).into()),
            (Shape::Value, None) => all.items.into_iter().next(),
            (Shape::Nothing, None) => None,
        };
        let arguments = match first {
            None => Ok(self.arguments().to_vec()),
            Some(first) if first.len() > LARGEST => Err(format!("they are over {LARGEST} bytes")),
            Some(first) => codec::with_first(self.definition.parameters, &first, self.arguments()),
        };
        let arguments = arguments.map_err(|why| {
            let message = format!("it cannot take the results that it waited for: {why}");
            self.close(huey, report, Err(Failure::new(FailureKind::Error, message)))
        })?;
        // Only this copy changes. If the task is handed back, the inputs are read again.
        let Opened { stored, header, .. } = &mut *self.opened;
        stored.task = message::seal(&huey.config.sealer, &stored.task, header, &arguments);
        stored.due = stored.due.max(all.ready);
        Self::open(huey, self.opened.stored, report)
    }
}

fn open(huey: &Huey, key: &str, sealed: &[u8]) -> Option<(Input, Vec<u8>)> {
    let [input, result] = huey.config.sealer.open(&[b"input", key.as_bytes()], sealed).ok()?;
    Some((serde_json::from_slice(input.of(sealed)).ok()?, result.of(sealed).to_vec()))
}
