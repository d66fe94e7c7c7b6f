//! A service that counts words in the background. `POST /reports` with a text gives a task's id,
//! and `GET /reports/ID` gives that task's record.

pub mod actix_dashboard;
pub mod trace;
pub mod with_actix;
pub mod with_axum;

use huey::{Huey, task};

pub fn huey() -> huey::Result<Huey> {
    trace::carry(Huey::builder("web").storage("sqlite://web.db")).build()
}

/// The number of words, and the trace in which they were counted.
#[task]
pub async fn count_words(text: String) -> (usize, String) {
    (text.split_whitespace().count(), trace::current_id())
}
