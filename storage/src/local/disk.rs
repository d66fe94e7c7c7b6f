//! Detects whether a path is on a network file system. This works only on Linux.

use std::path::Path;

/// The network file systems, by the magic numbers that `statfs(2)` gives them.
const KINDS: [(u32, &str); 8] = [
    (0x6969, "NFS"),
    (0x517b, "SMB"),
    (0xff53_4d42, "SMB"),
    (0xfe53_4d42, "SMB"),
    (0x00c3_6400, "CephFS"),
    (0x5346_414f, "AFS"),
    (0x0102_1997, "9P"),
    (0x6573_5546, "a FUSE file system, which may be remote"),
];

pub(super) fn network_kind(path: &Path) -> Option<&'static str> {
    let found = path.ancestors().find_map(|path| rustix::fs::statfs(path).ok())?;
    let found = Some(found.f_type as u32).filter(|_| cfg!(target_os = "linux"))?;
    KINDS.into_iter().find(|(number, _)| *number == found).map(|(_, name)| name)
}
