//! Configuration from the environment.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context as _;
use uuid::Uuid;

/// What the server and the consumers must agree on.
#[derive(Clone, Debug)]
pub struct Settings {
    /// `GALLERY_DIR`: the data directory.
    pub dir: PathBuf,
    /// `GALLERY_STORAGE`: the URL of the queue's storage.
    pub storage: String,
    /// `GALLERY_WEBHOOK`: the URL that hears of each finished upload, if any.
    pub webhook: Option<String>,
    /// `GALLERY_KEEP_DAYS`: how long an upload is kept.
    pub keep: Duration,
}

impl Settings {
    /// Reads the variables, with defaults for those that are not set.
    pub fn from_env() -> anyhow::Result<Self> {
        let dir = env::var("GALLERY_DIR").unwrap_or_else(|_| "data".into());
        let days: u16 = env::var("GALLERY_KEEP_DAYS")
            .map_or(Ok(7), |days| days.parse())
            .context("GALLERY_KEEP_DAYS must be a whole number of days")?;
        Ok(Self {
            storage: env::var("GALLERY_STORAGE")
                .unwrap_or_else(|_| format!("sqlite://{dir}/tasks.db")),
            dir: dir.into(),
            webhook: env::var("GALLERY_WEBHOOK").ok(),
            keep: Duration::from_hours(24 * u64::from(days)),
        })
    }

    /// The directory that holds one directory for each upload.
    pub fn uploads(&self) -> PathBuf {
        self.dir.join("uploads")
    }

    /// The directory of one upload and its thumbnails.
    pub fn upload(&self, id: Uuid) -> PathBuf {
        self.uploads().join(id.to_string())
    }
}
