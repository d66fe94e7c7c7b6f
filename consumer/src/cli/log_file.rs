//! A log file that is reopened when its path leads to a different file, so that a tool such as
//! logrotate can rotate it by renaming it.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(super) struct LogFile {
    path: PathBuf,
    file: File,
    id: FileId,
}

/// Identifies a file, whatever its name is.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileId {
    device: u64,
    inode: u64,
}

impl LogFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let file = File::options().append(true).create(true).open(&path)?;
        Ok(Self { id: file_id(file.metadata()?), path, file })
    }
}

fn file_id(metadata: Metadata) -> FileId {
    FileId { device: metadata.dev(), inode: metadata.ino() }
}

impl Write for LogFile {
    /// If the new file cannot be opened, the line is written to the old one.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if fs::metadata(&self.path).map(file_id).ok() != Some(self.id)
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
