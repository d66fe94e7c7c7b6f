//! What a process uses, as Linux tells it.

use std::fs;

/// `field` is `VmRSS` for its memory now, or `VmHWM` for the most that it has had.
pub fn megabytes(pid: u32, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kilobytes = status.split_once(field).and_then(|(_, rest)| rest.split_whitespace().nth(1));
    kilobytes.and_then(|it| it.parse().ok()).unwrap_or(f64::NAN) / 1024.0
}

/// The processor time of a process's live threads, to the nanosecond.
pub fn thread_seconds(pid: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let times =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    times.filter_map(|time| time.split(' ').next()?.parse::<f64>().ok()).sum::<f64>() / 1e9
}

/// The processor time of a process and its children, live or not, to a hundredth of a second.
pub fn family_seconds(pid: u32) -> f64 {
    let ticks = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let is_family = entry.file_name() == *pid.to_string() || fields[1] == pid.to_string();
        is_family
            .then(|| fields[11..15].iter().filter_map(|it| it.parse::<f64>().ok()).sum::<f64>())
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(ticks).sum::<f64>() / 100.0
}

/// The processor time of this process so far.
pub fn own_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}
