//! The versions of what the backends store.

/// The oldest version of the stored data that the built-in backends read. SQLite and files still
/// write it. A new Redis or Postgres storage gets version 2.
pub const FORMAT: u32 = 1;

/// The version of the data in one storage.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// It is the latest version for this kind of storage.
    Current(u32),
    /// The storage works, and can be upgraded.
    Outdated(u32),
    /// The storage works, and an upgrade to this version has begun but not ended.
    Migrating(u32),
}

impl Format {
    /// The version's number.
    pub fn version(self) -> u32 {
        let (Self::Current(version) | Self::Outdated(version) | Self::Migrating(version)) = self;
        version
    }
}

/// Is told during an upgrade what is being counted, how many are done, and how many there are.
#[doc(hidden)]
pub type UpgradeProgress<'a> = &'a mut dyn FnMut(&'static str, u64, u64);
