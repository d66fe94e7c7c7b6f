//! Puts the outcomes that a workflow's step has waited for into its arguments.

use crate::format::json::to_json;
use crate::format::message::InputShape;
use crate::format::payload::MAX_PAYLOAD_BYTES;
use crate::format::{codec, message};
use crate::lifecycle::admission::input_reader::{InputReader, Inputs};
use crate::lifecycle::admission::state::Admission;
use crate::lifecycle::completion::Completion;
use crate::lifecycle::facts::Facts;
use crate::lifecycle::job::Job;
use crate::lifecycle::{finish, open, requeue};
use crate::task::loaded::LoadedTask;
use crate::types::error::Result;
use crate::types::failure::{Failure, FailureKind};

/// Once the inputs read for one claim amount to this, its further steps are handed back.
const MAX_INPUT_BYTES: usize = 16 << 20;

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
            let gate = job.header.gate(job.id());
            let read = reader.as_mut().map(|reader| reader.read(&gate, dependencies)).transpose();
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
        (InputShape::Value, None) => Some(inputs.values.into_iter().next().unwrap_or_default()),
        (InputShape::Nothing, None) => None,
    };
    let arguments = match first_argument {
        None => Ok(job.arguments().to_vec()),
        Some(first) if inputs.is_too_large || first.len() > MAX_PAYLOAD_BYTES => {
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
