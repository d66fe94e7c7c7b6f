//! A service that takes PNG uploads, makes thumbnails of them and tells a webhook.

pub mod cleanup;
pub mod settings;
pub mod thumbnails;
pub mod web;
pub mod webhook;

use anyhow::Context as _;
use huey::Huey;
use settings::Settings;

/// The queue as the environment configures it, for `consumer gallery::huey`.
pub fn huey() -> anyhow::Result<Huey> {
    queue(&Settings::from_env()?)
}

/// The queue for these settings. Creates the data directory, which SQLite needs to exist.
pub fn queue(settings: &Settings) -> anyhow::Result<Huey> {
    let uploads = settings.uploads();
    std::fs::create_dir_all(&uploads).with_context(|| format!("creating {}", uploads.display()))?;
    Ok(Huey::builder("gallery").storage(&settings.storage).state(settings.clone()).build()?)
}
