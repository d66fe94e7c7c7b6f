//! The entry point for fuzzing everything that reads a stored message or record.

use huey_storage::{State, Stored, Task, Time, Token};

use crate::api::types::Huey;
use crate::format::record::StoredRecord;
use crate::format::unique_key::UniqueKey;
use crate::format::{codec, message};
use crate::lifecycle::facts::Facts;
use crate::lifecycle::{complete, open};
use crate::results::view;
use crate::types::control::RunError;

/// Reads `bytes` as the message of a task called `name`, and as a record. Says whether either
/// could be read. Nothing is stored.
pub fn read(huey: &Huey, name: &str, bytes: &[u8]) -> bool {
    let task = Task {
        id: "id".into(),
        name: name.into(),
        queue: "default".into(),
        body: bytes.into(),
        ..Task::default()
    };
    let config = &huey.store.config;
    let _ = message::renewed(&config.sealer, &task);
    let _ = StoredRecord::renewed(&config.sealer, "id", bytes);
    let stored = Stored {
        task,
        state: State::Claimed,
        place: String::new(),
        arrival: 1,
        due: Time::ZERO,
        token: Token::default(),
        strikes: 0,
    };
    let facts = Facts::of(&huey.store);
    let job = open::open(facts, stored).inspect(|job| {
        let _ = codec::shown(Some(job.signature.arguments_json), &job.comparable_arguments());
        let _ = codec::shown(None, job.arguments());
        let _ = codec::with_first(job.signature.parameters, b"1", job.arguments());
        let _ = UniqueKey::new(name, &job.options, &job.comparable_arguments());
        complete::abort(facts, job, RunError::TimedOut);
    });
    let record = StoredRecord::open(&config.sealer, "id", bytes.into());
    record.inspect(|record| drop(view::of_finished(config, record))).is_ok() || job.is_ok()
}
