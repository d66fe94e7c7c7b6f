//! The way in to everything that reads a stored message or record.

use huey_storage::{State, Stored, Task, Time, Token};

use crate::life::{Job, Report};
use crate::record::Kept;
use crate::{Huey, codec, message, record};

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
    let _ = (
        message::renewed(&huey.config.sealer, &task),
        record::renewed(&huey.config.sealer, "id", bytes),
    );
    let (state, token) = (State::Claimed, Token::default());
    let stored = Stored {
        task,
        state,
        place: String::new(),
        arrival: 1,
        due: Time::ZERO,
        token,
        strikes: 0,
    };
    let report = Report { consumer: "", build: || 0, started: None, finished: Time::now() };
    let job = Job::open(huey, stored, report).inspect(|job| {
        let _ = codec::shown(Some(job.definition().arguments_json), &job.comparable());
        let _ = codec::shown(None, job.arguments());
        let _ = codec::with_first(job.definition().parameters, b"1", job.arguments());
        let _ = crate::flow::Held::new(name, &job.options, &job.comparable());
        job.end(huey, Err(crate::life::Stop::TimedOut), report);
    });
    Kept::open(huey, "id", bytes.into()).inspect(|kept| drop(kept.record(huey))).is_ok()
        || job.is_ok()
}
