//! Reads the outcomes that the steps of one claim have waited for.

use std::collections::VecDeque;

use huey_storage::Time;

use crate::format::codec;
use crate::format::input::{Input, SharedInput};
use crate::format::json::to_json;
use crate::format::message::{Dependencies, Gate, InputShape};
use crate::format::payload::MAX_PAYLOAD_BYTES;
use crate::lifecycle::job::Job;
use crate::store::Store;
use crate::types::error::Result;
use crate::types::failure::{Failure, FailureKind};

const KEYS_IN_FIRST_READ: usize = 8;
const MAX_KEYS_IN_READ: usize = 1000;
const BYTES_IN_READ: usize = 1 << 20;

/// The outcomes that one step has waited for.
#[derive(Default)]
pub(super) struct Inputs {
    /// The encoded values. Some are missing if `is_too_large` is set.
    pub values: Vec<Vec<u8>>,
    pub is_too_large: bool,
    pub first_failure: Option<Failure>,
    /// When the last of them arrived.
    pub complete_at: Time,
    bytes: usize,
}

/// An input and its encoded result, or `None` if it is lost.
type Opened = Option<(Input, Vec<u8>)>;

/// Reads the inputs of some jobs in order. It reads many at a time while they are small.
pub(super) struct InputReader<'a> {
    store: &'a Store,
    unread: VecDeque<String>,
    buffered: VecDeque<(String, Option<Vec<u8>>)>,
    keys_in_next_read: usize,
    /// How many bytes have been read so far.
    pub bytes: usize,
}

impl<'a> InputReader<'a> {
    pub fn new(store: &'a Store, jobs: &[Job]) -> Self {
        let mut unread = VecDeque::new();
        for job in jobs {
            let dependencies = job.header.dependencies.filter(|it| !it.is_counted);
            let gate = job.header.gate(job.id());
            unread.extend((0..dependencies.map_or(0, |it| it.count)).map(|at| gate.input(at)));
        }
        let buffered = VecDeque::new();
        Self { store, unread, buffered, keys_in_next_read: KEYS_IN_FIRST_READ, bytes: 0 }
    }

    /// The inputs of the next job, which waited on `gate`.
    pub fn read(&mut self, gate: &Gate, dependencies: Dependencies) -> Result<Inputs> {
        let Dependencies { count, shape, is_counted, .. } = dependencies;
        let mut inputs = Inputs::default();
        if is_counted {
            let all = self.scan(gate, count, &mut inputs.is_too_large)?;
            all.into_iter().enumerate().for_each(|(at, opened)| inputs.add(shape, at, opened));
        } else {
            for index in 0..count {
                inputs.add(shape, index, self.next_input()?);
            }
        }
        Ok(inputs)
    }

    fn next_input(&mut self) -> Result<Opened> {
        if self.buffered.is_empty() {
            let count = self.keys_in_next_read.min(self.unread.len());
            let keys: Vec<_> = self.unread.drain(..count).collect();
            let values = self.store.client.get(&keys)?;
            self.record_read(values.iter().flatten().map(Vec::len).sum());
            self.buffered.extend(keys.into_iter().zip(values));
        }
        let (key, sealed) = self.buffered.pop_front().unwrap_or_default();
        Ok(Input::open(&self.store.config.sealer, &key, &sealed.unwrap_or_default()))
    }

    /// Reads all the inputs of a counted gate, whose keys are not known in advance. Once the results
    /// are too large, it keeps no more of them.
    fn scan(&mut self, gate: &Gate, count: usize, is_too_large: &mut bool) -> Result<Vec<Opened>> {
        let Store { client, config, .. } = self.store;
        let prefix = gate.input("");
        let mut all: Vec<Opened> = std::iter::repeat_with(|| None).take(count).collect();
        let mut bytes = 0;
        let mut keep = |index: usize, is_shared: bool, input: Input, result: Vec<u8>| {
            // A member that has been retried has an input of its own, which is the later one.
            if let Some(slot) = all.get_mut(index).filter(|slot| slot.is_none() || !is_shared) {
                bytes += result.len();
                *is_too_large = bytes > MAX_PAYLOAD_BYTES;
                *slot = Some((input, if *is_too_large { Vec::new() } else { result }));
            }
        };
        let mut after = String::new();
        loop {
            let limit = self.keys_in_next_read;
            let mut page = client.read(|storage| storage.scan(&prefix, &after, limit))?;
            self.record_read(page.iter().map(|(_, value)| value.len()).sum());
            for (key, sealed) in &page {
                if !SharedInput::is_at(key) {
                    let opened = Input::open(&config.sealer, key, sealed);
                    if let (Ok(index), Some((input, result))) =
                        (key[prefix.len()..].parse(), opened)
                    {
                        keep(index, false, input, result);
                    }
                } else if let Some((shared, results)) =
                    SharedInput::open(&config.sealer, key, sealed)
                {
                    let SharedInput { indexes, finished } = shared;
                    for (index, result) in indexes.into_iter().zip(results) {
                        let input = Input { from: String::new(), finished, failure: None };
                        keep(index, true, input, result);
                    }
                }
            }
            if page.len() < limit {
                return Ok(all);
            }
            after = page.pop().unwrap_or_default().0;
        }
    }

    /// Sizes the next read by the bytes of the last.
    fn record_read(&mut self, bytes: usize) {
        let count = self.keys_in_next_read;
        self.keys_in_next_read =
            (count * BYTES_IN_READ / bytes.max(1)).clamp(1, MAX_KEYS_IN_READ.min(8 * count));
        self.bytes += bytes;
    }
}

impl Inputs {
    fn add(&mut self, shape: InputShape, index: usize, opened: Opened) {
        let (input, result) = opened.unwrap_or_else(|| (lost_input(index), Vec::new()));
        let value = match (shape, &input.failure) {
            (InputShape::Results, None) => codec::ok(&result),
            (InputShape::Results, Some(failure)) => to_json(&Err::<(), _>(failure.origin())),
            _ => result,
        };
        self.bytes += value.len();
        self.is_too_large |= self.bytes > MAX_PAYLOAD_BYTES;
        if !self.is_too_large {
            self.values.push(value);
        }
        self.complete_at = self.complete_at.max(input.finished);
        if self.first_failure.is_none() {
            self.first_failure = input.failure.map(|failure| failure.passed_on(&input.from));
        }
    }
}

fn lost_input(index: usize) -> Input {
    let failure = Failure::new(FailureKind::Error, "its outcome is lost, or not signed");
    Input { from: format!("number {}", index + 1), finished: Time::ZERO, failure: Some(failure) }
}
