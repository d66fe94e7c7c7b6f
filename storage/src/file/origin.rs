//! The header that identifies a log and the log that it replaced. It lets a process that has read
//! the old log switch to the new one without reading the snapshot.

/// It is stored as its four fields and a CRC-32 of them, each big-endian.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    /// A random id. The inode's number would not do, because file systems reuse those.
    pub id: u64,
    /// The id and length of the log that this one replaced, or zeros.
    pub parent: u64,
    pub parent_end: u64,
    /// The frames up to here rebuild the rows that the parent ended with.
    pub snapshot_end: u64,
}

impl Origin {
    pub const SIZE: usize = 36;

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let fields: [_; 4] = bytes.as_chunks().0.try_into().ok()?;
        let [id, parent, parent_end, snapshot_end] = fields.map(u64::from_be_bytes);
        Some(Self { id, parent, parent_end, snapshot_end }).filter(|it| it.to_bytes() == bytes)
    }

    pub fn to_bytes(self) -> Vec<u8> {
        let fields = [self.id, self.parent, self.parent_end, self.snapshot_end];
        let fields = fields.map(u64::to_be_bytes).concat();
        [&fields[..], &crc32fast::hash(&fields).to_be_bytes()].concat()
    }
}
