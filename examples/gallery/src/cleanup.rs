//! The nightly removal of old uploads.

use std::{fs, io};

use huey::{Context, task};

use crate::settings::Settings;

/// Deletes the uploads that are older than [`Settings::keep`], and returns how many.
#[task(cron = "0 3 * * *", skip_overlap)]
pub fn remove_old(ctx: &Context) -> io::Result<usize> {
    let settings = ctx.state::<Settings>();
    let mut removed = 0;
    for entry in fs::read_dir(settings.uploads())? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let age = metadata.modified()?.elapsed().unwrap_or_default();
        if metadata.is_dir() && age > settings.keep {
            fs::remove_dir_all(entry.path())?;
            removed += 1;
        }
    }
    Ok(removed)
}
