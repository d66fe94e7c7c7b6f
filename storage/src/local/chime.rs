//! Wake-ups between processes that share files: a writer touches a file after its commit, and
//! the operating system tells whoever watches. Failing at either only leaves waiters to poll.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};

use crate::watch::locked;
use crate::{Bell, News};

/// Each file is named for the news that it carries.
const FILES: [&str; 2] = [News::WORK, News::ANY_KEY];

pub(super) struct Chime {
    pub directory: PathBuf,
    files: OnceLock<[File; 2]>,
    watcher: Mutex<Option<RecommendedWatcher>>,
}

impl Chime {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, files: OnceLock::new(), watcher: Mutex::new(None) }
    }

    /// Tells other processes of work, of keys, or of both.
    pub fn strike(&self, which: [bool; 2]) {
        let Ok(files) = self.files() else { return };
        for (file, _) in files.iter().zip(which).filter(|(_, wanted)| *wanted) {
            let _ = file.write_at(b"\n", 0);
        }
    }

    /// Rings `bell` for other processes' news from now on.
    pub fn listen(&self, bell: &Bell) {
        let mut watcher = locked(&self.watcher);
        if watcher.is_none() {
            *watcher = self
                .start(bell.clone())
                .inspect_err(|error| tracing::debug!(%error, "no wake-ups from other processes"))
                .ok();
        }
    }

    fn start(&self, bell: Bell) -> notify::Result<RecommendedWatcher> {
        self.files()?;
        let mut watcher = notify::recommended_watcher(move |event: notify::Result<Event>| {
            let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
                return bell.ring_all();
            };
            let touched = |name: &&str| event.paths.iter().any(|path| path.ends_with(name));
            if event.kind.is_modify() {
                FILES.into_iter().filter(touched).for_each(|name| bell.ring(name));
            }
        })?;
        for name in FILES {
            watcher.watch(&self.directory.join(name), RecursiveMode::NonRecursive)?;
        }
        Ok(watcher)
    }

    fn files(&self) -> io::Result<&[File; 2]> {
        if let Some(files) = self.files.get() {
            return Ok(files);
        }
        // Not its parents too: that would hide a misspelt path to the storage.
        let _ = fs::create_dir(&self.directory);
        let [work, keys] = FILES.map(|name| {
            File::options().write(true).create(true).truncate(false).open(self.directory.join(name))
        });
        let files = [work?, keys?];
        Ok(self.files.get_or_init(|| files))
    }
}
