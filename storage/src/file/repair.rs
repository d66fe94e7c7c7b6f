//! Making a damaged log usable again. Each frame builds on those before it, so all that follow a
//! bad one are given up with it. The storage is then as it was at an earlier moment.

use std::fs::{self, File};
use std::path::Path;

use super::log::{Log, changes, frame_at};
use crate::local::rows::Rows;
use crate::local::tables::Change;
use crate::{Error, Result, Time};

/// Cuts the log off before its first bad frame, and returns sentences that say what was done and
/// what was lost. The caller must hold the lock.
pub(super) fn repair(directory: &Path) -> Result<Vec<String>> {
    let path = directory.join("log");
    let mut log = Log::open(directory)?;
    let mut rows = Rows::default();
    let length = log.file_length()?;
    log.replay_up_to(length, &mut rows)?;
    if log.len() == length {
        return Ok(vec![format!("{} is not damaged", path.display())]);
    }
    if log.is_in_snapshot() {
        return Err(Error::damaged(format!(
            "{} is damaged in its snapshot, so no earlier state is whole; restore it from a backup",
            path.display()
        )));
    }
    let bytes = fs::read(&path)?;
    let (frames, mut tasks) =
        describe_lost_frames(bytes.get(log.len() as usize..).unwrap_or_default());
    let backup = directory.join(format!("log.damaged-{}", Time::now().micros() / 1_000_000));
    fs::write(&backup, &bytes)?;
    File::open(&backup)?.sync_all()?;
    Log::create(directory, &rows, None)?;

    let mut report = vec![
        format!(
            "dropped the last {} bytes of {}: the damaged part, and {frames} later commits",
            length - log.len(),
            path.display()
        ),
        "tasks that finished in that time will run again, and tasks enqueued in it are lost".into(),
        format!("the damaged log is kept as {}", backup.display()),
    ];
    report.append(&mut tasks);
    Ok(report)
}

/// Counts the whole frames among damaged bytes, and names the tasks that those added.
fn describe_lost_frames(mut bytes: &[u8]) -> (usize, Vec<String>) {
    let mut frames = 0;
    let mut tasks = Vec::new();
    while !bytes.is_empty() {
        let (payload, rest) = frame_at(bytes).unwrap_or((&[], &bytes[1..]));
        frames += usize::from(!payload.is_empty());
        for change in changes(payload).map_while(Result::ok) {
            if let Change::Insert(stored) = change {
                tasks.push(format!("lost task {} ({})", stored.task.id, stored.task.name));
            }
        }
        bytes = rest;
    }
    (frames, tasks)
}
