//! Wake-ups between processes that share files. A writer touches a file after its commit, and the
//! operating system tells the processes that watch that file. Errors are not passed on, because a
//! waiter that misses a wake-up still sees the change at its next poll.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use notify::{Event, RecommendedWatcher, RecursiveMode, Watcher};

use crate::mutex::locked;
use crate::watch::Topics;
use crate::{Bell, News};

/// Each file is named after the notification that touching it sends.
const FILE_NAMES: [&str; 2] = [News::WORK, News::ANY_KEY];

pub(super) struct WakeFiles {
    pub directory: PathBuf,
    files: OnceLock<OpenFiles>,
    watcher: Mutex<Option<RecommendedWatcher>>,
}

struct OpenFiles {
    work: File,
    keys: File,
}

impl WakeFiles {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, files: OnceLock::new(), watcher: Mutex::new(None) }
    }

    /// Tells other processes which kinds of topic have changed.
    pub fn touch(&self, changed: Topics) {
        let Ok(files) = self.files() else { return };
        if changed.work {
            let _ = files.work.write_at(b"\n", 0);
        }
        if changed.keys {
            let _ = files.keys.write_at(b"\n", 0);
        }
    }

    /// From now on, passes the notifications of other processes to `notifier`.
    pub fn listen(&self, notifier: &Bell) {
        let mut watcher = locked(&self.watcher);
        if watcher.is_none() {
            *watcher = self
                .start(notifier.clone())
                .inspect_err(|error| tracing::debug!(%error, "no wake-ups from other processes"))
                .ok();
        }
    }

    fn start(&self, notifier: Bell) -> notify::Result<RecommendedWatcher> {
        self.files()?;
        let mut watcher = notify::recommended_watcher(move |event| relay(event, &notifier))?;
        for name in FILE_NAMES {
            watcher.watch(&self.directory.join(name), RecursiveMode::NonRecursive)?;
        }
        Ok(watcher)
    }

    fn files(&self) -> io::Result<&OpenFiles> {
        if let Some(files) = self.files.get() {
            return Ok(files);
        }
        // Missing parents are not created, because that would hide a misspelt path to the storage.
        let _ = fs::create_dir(&self.directory);
        let open = |name| {
            File::options().write(true).create(true).truncate(false).open(self.directory.join(name))
        };
        let work = open(News::WORK);
        let keys = open(News::ANY_KEY);
        let files = OpenFiles { work: work?, keys: keys? };
        Ok(self.files.get_or_init(|| files))
    }
}

/// Wakes the watchers that a file event concerns, or all of them if events may have been lost.
fn relay(event: notify::Result<Event>, notifier: &Bell) {
    let Some(event) = event.ok().filter(|event| !event.need_rescan()) else {
        return notifier.ring_all();
    };
    for name in FILE_NAMES {
        if event.kind.is_modify() && event.paths.iter().any(|path| path.ends_with(name)) {
            notifier.ring(name);
        }
    }
}
