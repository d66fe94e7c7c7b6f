//! The log file of the file backend. It holds a line that names the format, then its [`Origin`],
//! and then checksummed frames of changes. A frame is applied whole or not at all. Only the holder
//! of the lock writes to the log.
//!
//! A frame is its payload's length, the payload's CRC-32 and a CRC-32 of those eight bytes, each
//! big-endian, and then the payload: [`Change`]s in MessagePack, ended by a nil.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::origin::Origin;
use crate::local::rows::Rows;
use crate::local::tables::{Change, Tables};
use crate::task::random;
use crate::{Error, FORMAT, Result};

const TITLE: &str = "huey-rs log, format ";
const HEADER_BYTES: usize = 12;
const NIL: u8 = 0xc0;
/// A snapshot is cut into frames of about this size.
const SNAPSHOT_FRAME_BYTES: usize = 1 << 20;

pub(super) struct Log {
    path: PathBuf,
    file: File,
    inode: u64,
    origin: Origin,
    /// The end of the last frame that was replayed or appended.
    end: u64,
}

impl Log {
    /// Opens the log at its start, making an empty one if there is none.
    pub fn open(directory: &Path) -> Result<Self> {
        let path = directory.join("log");
        let file = match File::options().read(true).write(true).open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let log = Self::create(directory, &Rows::default(), None)?;
                // The instance's directory is new too, so its entry in the parent must reach the
                // disk.
                directory.parent().map(|root| File::open(root)?.sync_all()).transpose()?;
                return Ok(log);
            }
            opened => opened?,
        };
        let mut start = BufReader::new(&file);
        let mut title = Vec::new();
        let mut origin = Vec::new();
        start.by_ref().take(64).read_until(b'\n', &mut title)?;
        start.take(Origin::SIZE as u64).read_to_end(&mut origin)?;
        match String::from_utf8_lossy(&title).trim_end().strip_prefix(TITLE) {
            Some(format) if format == FORMAT.to_string() => {}
            Some(format) => return Err(Error::other_format(format)),
            None => return Err(Error::damaged(format!("{} is not a log", path.display()))),
        }
        let Some(origin) = Origin::parse(&origin) else {
            let path = path.display();
            return Err(Error::damaged(format!(
                "{path} has a bad start; restore it from a backup"
            )));
        };
        let inode = file.metadata()?.ino();
        let end = (title.len() + Origin::SIZE) as u64;
        Ok(Self { path, file, inode, origin, end })
    }

    /// Switches from `old` to this log without rebuilding the rows. If this log is the compacted
    /// form of `old`, this replays the rest of `old` into `rows`, skips this log's snapshot and
    /// returns true.
    ///
    /// Rebuilding the rows would hold the lock for long, and each thread that did so would keep a
    /// whole copy's worth of freed memory.
    pub fn continues(&mut self, mut old: Self, rows: &mut Rows) -> Result<bool> {
        let Origin { parent, parent_end, snapshot_end, .. } = self.origin;
        let is_whole = self.file_length()? >= snapshot_end;
        let old_end = old.file_length()?;
        if !is_whole || (old.origin.id, old_end) != (parent, parent_end) || old.end > old_end {
            return Ok(false);
        }
        old.replay(old_end, rows)?;
        self.end = snapshot_end;
        Ok(true)
    }

    /// Atomically replaces the log with one that holds only a snapshot of `rows`. If there is an
    /// `old` log, `rows` must be the result of replaying it.
    pub fn create(directory: &Path, rows: &Rows, old: Option<&Self>) -> Result<Self> {
        let (parent, parent_end) = old.map_or((0, 0), |old| (old.origin.id, old.end));
        let origin = Origin { id: random(), parent, parent_end, snapshot_end: 0 };
        let path = directory.join("log");
        let draft = directory.join("log.new");
        let written = Self::write_snapshot(&draft, &path, origin, rows);
        let log = written.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        fs::rename(&draft, &path)?;
        File::open(directory)?.sync_all()?;
        Ok(log)
    }

    fn write_snapshot(draft: &Path, path: &Path, origin: Origin, rows: &Rows) -> Result<Self> {
        let file =
            File::options().read(true).write(true).create(true).truncate(true).open(draft)?;
        if let Ok(old) = fs::metadata(path) {
            // Whoever could use the old log must be able to use this one, even if root wrote it.
            let _ = std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()));
            file.set_permissions(old.permissions())?;
        }
        let title = format!("{TITLE}{FORMAT}\n");
        let inode = file.metadata()?.ino();
        let end = (title.len() + Origin::SIZE) as u64;
        let mut log = Self { path: path.into(), file, inode, origin, end };
        let mut payload = Vec::new();
        for change in rows.snapshot() {
            change.encode(&mut payload)?;
            if payload.len() >= SNAPSHOT_FRAME_BYTES {
                log.append(&payload, false)?;
                payload.clear();
            }
        }
        log.append(&payload, false)?;
        log.origin.snapshot_end = log.end;
        log.file.write_all_at(&[title.as_bytes(), &log.origin.to_bytes()].concat(), 0)?;
        log.file.sync_all()?;
        Ok(log)
    }

    pub fn len(&self) -> u64 {
        self.end
    }

    /// Whether only a part of the snapshot at the log's start has been read.
    pub fn is_in_snapshot(&self) -> bool {
        self.end < self.origin.snapshot_end
    }

    /// How many bytes others have appended, or `None` if the log has been replaced.
    pub fn unread(&self) -> Result<Option<u64>> {
        match fs::metadata(&self.path) {
            Ok(now) if now.ino() == self.inode => Ok(now.len().checked_sub(self.end)),
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(None),
        }
    }

    pub fn append(&mut self, payload: &[u8], sync: bool) -> Result<()> {
        if payload.is_empty() {
            return Ok(());
        }
        let mut frame = [&[0; HEADER_BYTES], payload, &[NIL]].concat();
        let (header, payload) = frame.split_at_mut(HEADER_BYTES);
        header[..4].copy_from_slice(&(payload.len() as u32).to_be_bytes());
        header[4..8].copy_from_slice(&crc32fast::hash(payload).to_be_bytes());
        let checksum = crc32fast::hash(&header[..8]);
        header[8..].copy_from_slice(&checksum.to_be_bytes());
        let written = self.file.write_all_at(&frame, self.end);
        if let Err(error) = written.and_then(|()| if sync { self.file.sync_data() } else { Ok(()) })
        {
            // The caller is told that the write failed, so the frame is cut off before any process
            // can replay it.
            let _ = self.file.set_len(self.end);
            return Err(error.into());
        }
        self.end += frame.len() as u64;
        Ok(())
    }

    pub fn file_length(&self) -> Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    /// Applies the frames up to the file's `length`, and cuts off one that a crash left torn.
    pub fn replay(&mut self, length: u64, rows: &mut Rows) -> Result<()> {
        if let Some(after_bad_frame) = self.replay_up_to(length, rows)? {
            self.ensure_last(after_bad_frame)?;
        }
        if self.end < length {
            let (log, bytes) = (self.path.display(), length - self.end);
            tracing::warn!(%log, bytes, "dropped a write that a crash left unfinished");
            self.file.set_len(self.end)?;
        }
        Ok(())
    }

    /// Applies the whole frames in the first `length` bytes. It writes nothing, so it needs no lock.
    /// If it stops at a bad checksum, it returns the first byte at which another frame may start.
    pub fn replay_up_to(&mut self, length: u64, rows: &mut Rows) -> Result<Option<u64>> {
        if length == self.end {
            return Ok(None);
        }
        let mut reader = BufReader::with_capacity(64 << 10, &self.file);
        reader.seek(SeekFrom::Start(self.end))?;
        // The holder of the lock may have cut off a torn frame since the length was read.
        let mut fill = |buffer: &mut [u8]| match reader.read_exact(buffer) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            read => read.map(|()| true),
        };
        let mut header = [0; HEADER_BYTES];
        let mut payload = Vec::new();
        while length - self.end >= HEADER_BYTES as u64 && fill(&mut header)? {
            let Some((size, checksum)) = parse_header(&header) else {
                return Ok(Some(self.end + 1));
            };
            let next = self.end + (HEADER_BYTES + size) as u64;
            if next > length {
                break;
            }
            payload.resize(size, 0);
            if !fill(&mut payload)? || crc32fast::hash(&payload) != checksum {
                return Ok(Some(next));
            }
            apply(&payload, rows)?;
            self.end = next;
        }
        Ok(None)
    }

    /// Checks that a bad frame is the last one, as a write torn by a crash would be. If a good
    /// frame follows, the log is damaged, and cutting it at the bad frame would lose later commits.
    fn ensure_last(&self, search_from: u64) -> Result<()> {
        let mut rest = BufReader::new(&self.file);
        rest.seek(SeekFrom::Start(search_from))?;
        let mut window = [0; HEADER_BYTES];
        for byte in rest.bytes() {
            window.rotate_left(1);
            window[HEADER_BYTES - 1] = byte?;
            if parse_header(&window).is_some() {
                return Err(Error::damaged(format!(
                    "{} has a bad checksum at byte {end}; restore it from a backup, or run \
                     `consumer APP repair` to give up everything written since",
                    self.path.display(),
                    end = self.end,
                )));
            }
        }
        Ok(())
    }
}

/// The payload's size and checksum, if this is a frame's header.
fn parse_header(header: &[u8; HEADER_BYTES]) -> Option<(usize, u32)> {
    let word = |index: usize| u32::from_be_bytes(header.as_chunks().0[index]);
    let is_valid = word(0) > 0 && crc32fast::hash(&header[..8]) == word(2);
    is_valid.then(|| (word(0) as usize, word(1)))
}

/// If `bytes` start with a whole frame, returns its payload and the bytes after it.
pub(super) fn frame_at(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (header, rest) = bytes.split_first_chunk()?;
    let (size, checksum) = parse_header(header)?;
    rest.split_at_checked(size).filter(|(payload, _)| crc32fast::hash(payload) == checksum)
}

pub(super) fn changes(payload: &[u8]) -> impl Iterator<Item = Result<Change<'_>>> {
    let mut reader = rmp_serde::Deserializer::from_read_ref(payload);
    std::iter::from_fn(move || Option::deserialize(&mut reader).map_err(Error::damaged).transpose())
}

pub(super) fn apply(payload: &[u8], rows: &mut Rows) -> Result<()> {
    changes(payload).try_for_each(|change| rows.apply(change?))
}
