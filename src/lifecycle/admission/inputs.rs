//! Reads the outcomes that a workflow's step has waited for, and puts them into its arguments.

use std::collections::VecDeque;

use huey_storage::Time;

use crate::format::json::to_json;
use crate::format::message::{Dependencies, InputShape};
use crate::format::payload::MAX_PAYLOAD_BYTES;
use crate::format::{codec, message};
use crate::lifecycle::admission::state::Admission;
use crate::lifecycle::completion::Completion;
use crate::lifecycle::facts::Facts;
use crate::lifecycle::inputs::Input;
use crate::lifecycle::job::Job;
use crate::lifecycle::{finish, open, requeue};
use crate::store::Store;
use crate::task::loaded::LoadedTask;
use crate::types::error::Result;
use crate::types::failure::{Failure, FailureKind};

/// Once the inputs read for one claim amount to this, its further steps are handed back.
const MAX_INPUT_BYTES: usize = 16 << 20;
const MAX_KEYS_IN_READ: usize = 1000;
const BYTES_IN_READ: usize = 1 << 20;

impl Admission<'_> {
    pub fn read_inputs(&mut self, jobs: Vec<Job>) -> Vec<Job> {
        if jobs.iter().all(|job| job.header.dependencies.is_none()) {
            return jobs;
        }
        // The reader is dropped when it fails or has read enough.
        let mut reader = Some(InputReader::new(self.store, &jobs));
        let mut ready = Vec::new();
        for job in jobs {
            let Some(dependencies) = job.header.dependencies else {
                ready.push(job);
                continue;
            };
            let read = reader.as_mut().map(|reader| reader.read(dependencies)).transpose();
            let inputs = read.map_err(|error| self.admitted.error = Some(error)).ok().flatten();
            reader.take_if(|reader| inputs.is_none() || reader.bytes > MAX_INPUT_BYTES);
            match inputs {
                Some(inputs) => ready.extend(self.job_or_end(with_inputs(self.facts, job, inputs))),
                None => self.end(requeue::hand_back(&job.stored)),
            }
        }
        ready
    }
}

/// The outcomes that one step has waited for.
#[derive(Default)]
struct Inputs {
    /// The encoded values, until they exceed the limit on arguments.
    values: Vec<Vec<u8>>,
    bytes: usize,
    first_failure: Option<Failure>,
    /// When the last of them arrived.
    complete_at: Time,
}

/// Reads the inputs of some jobs in order. It reads many at a time while they are small.
struct InputReader<'a> {
    store: &'a Store,
    unread: VecDeque<String>,
    buffered: VecDeque<(String, Option<Vec<u8>>)>,
    keys_in_next_read: usize,
    bytes: usize,
}

impl<'a> InputReader<'a> {
    fn new(store: &'a Store, jobs: &[Job]) -> Self {
        let mut unread = VecDeque::new();
        for job in jobs {
            let count = job.header.dependencies.map_or(0, |dependencies| dependencies.count);
            let gate = job.header.gate(job.id());
            unread.extend((0..count).map(|index| gate.input(index)));
        }
        Self { store, unread, buffered: VecDeque::new(), keys_in_next_read: 8, bytes: 0 }
    }

    /// The inputs of the next job.
    fn read(&mut self, Dependencies { count, shape, .. }: Dependencies) -> Result<Inputs> {
        let mut inputs = Inputs::default();
        for index in 0..count {
            let (key, sealed) = self.next_value()?;
            let opened = Input::open(&self.store.config.sealer, &key, &sealed.unwrap_or_default());
            let (input, result) = opened.unwrap_or_else(|| (lost_input(index), Vec::new()));
            let value = match (shape, &input.failure) {
                (InputShape::Results, None) => codec::ok(&result),
                (InputShape::Results, Some(failure)) => to_json(&Err::<(), _>(failure.origin())),
                _ => result,
            };
            if inputs.bytes <= MAX_PAYLOAD_BYTES {
                inputs.bytes += value.len();
                inputs.values.push(value);
            }
            inputs.complete_at = inputs.complete_at.max(input.finished);
            if inputs.first_failure.is_none() {
                inputs.first_failure = input.failure.map(|failure| failure.passed_on(&input.from));
            }
        }
        Ok(inputs)
    }

    fn next_value(&mut self) -> Result<(String, Option<Vec<u8>>)> {
        if self.buffered.is_empty() {
            let count = self.keys_in_next_read;
            let keys: Vec<_> = self.unread.drain(..count.min(self.unread.len())).collect();
            let values = self.store.client.get(&keys)?;
            let bytes: usize = values.iter().flatten().map(Vec::len).sum();
            self.keys_in_next_read =
                (count * BYTES_IN_READ / bytes.max(1)).clamp(1, MAX_KEYS_IN_READ.min(8 * count));
            self.bytes += bytes;
            self.buffered.extend(keys.into_iter().zip(values));
        }
        Ok(self.buffered.pop_front().unwrap_or_default())
    }
}

fn lost_input(index: usize) -> Input {
    let failure = Failure::new(FailureKind::Error, "its outcome is lost, or not signed");
    Input { from: format!("number {}", index + 1), finished: Time::ZERO, failure: Some(failure) }
}

/// The job with its inputs as its first argument, or else how it ends without running.
fn with_inputs(facts: Facts<'_>, mut job: Job, inputs: Inputs) -> Result<Job, Box<Completion>> {
    let Some(dependencies) = &mut job.task.header.dependencies else { return Ok(job) };
    dependencies.read = true;
    let first_argument = match (dependencies.shape, inputs.first_failure) {
        // An error handler is not needed, since nothing has failed.
        (InputShape::Failure, None) => {
            return Err(finish::without_record(facts, &job, Ok(b"null")).into());
        }
        (InputShape::Failure, Some(failure)) => Some(to_json(failure.origin())),
        (InputShape::Results, _) | (InputShape::Values, None) => Some(codec::list(&inputs.values)),
        (_, Some(failure)) => return Err(finish::fail(facts, &job, failure).into()),
        (InputShape::Value, None) => inputs.values.into_iter().next(),
        (InputShape::Nothing, None) => None,
    };
    let arguments = match first_argument {
        None => Ok(job.arguments().to_vec()),
        Some(first) if first.len() > MAX_PAYLOAD_BYTES => {
            Err(format!("they are over {MAX_PAYLOAD_BYTES} bytes"))
        }
        Some(first) => codec::with_first(job.signature.parameters, &first, job.arguments()),
    };
    let arguments = arguments.map_err(|why| {
        let message = format!("it cannot take the results that it waited for: {why}");
        finish::fail(facts, &job, Failure::new(FailureKind::Error, message))
    })?;
    // Only this copy of the task changes. If it is handed back, its inputs are read again.
    let LoadedTask { mut stored, header, .. } = job.task;
    stored.task = message::seal(&facts.config.sealer, &stored.task, &header, &arguments);
    stored.due = stored.due.max(inputs.complete_at);
    open::open(facts, stored)
}
