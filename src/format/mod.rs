//! How messages, records and keys are laid out in a storage. Nothing here does I/O.
//!
//! Later releases must read whatever these modules write. `docs/formats.md` describes the bytes.

pub(crate) mod canonical;
pub(crate) mod carrier;
pub(crate) mod codec;
pub(crate) mod envelope;
pub(crate) mod gate;
pub(crate) mod header;
pub(crate) mod history;
pub(crate) mod history_key;
pub(crate) mod input;
pub(crate) mod json;
pub(crate) mod keys;
pub(crate) mod lazy_header;
pub(crate) mod lease;
pub(crate) mod message;
pub(crate) mod outline;
pub(crate) mod packed;
pub(crate) mod payload;
pub(crate) mod progress;
pub(crate) mod record;
pub(crate) mod sequence;
pub(crate) mod stage;
pub(crate) mod strikes;
pub(crate) mod subqueue;
pub(crate) mod tags;
pub(crate) mod unique_key;
pub(crate) mod unknown_fields;
pub(crate) mod workflow;
