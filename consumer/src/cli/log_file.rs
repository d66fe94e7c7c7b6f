//! A log file that follows its path, so that it can be rotated by renaming.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(super) struct LogFile {
    path: PathBuf,
    file: File,
    /// The device and inode of `file`.
    identity: (u64, u64),
}

impl LogFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let file = File::options().append(true).create(true).open(&path)?;
        Ok(Self { identity: identity(file.metadata()?), path, file })
    }
}

fn identity(metadata: Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

impl Write for LogFile {
    /// If the path leads to another file but that cannot be opened, the line goes to the old one.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if fs::metadata(&self.path).map(identity).ok() != Some(self.identity)
            && let Ok(reopened) = Self::open(&self.path)
        {
            *self = reopened;
        }
        self.file.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
