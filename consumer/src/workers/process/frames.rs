//! What a master and its worker process say to each other, on a socket of their own, since tasks
//! may print. Both ends are one binary, so the encoding is free to change.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use bincode::config::{Configuration, Fixint, Limit, LittleEndian, legacy};
use huey::internal::{Ending, Notices};
use huey::storage::{Stored, Txn};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Marks a worker process, by naming the socket that is its standard input. A program that a task
/// starts inherits the variable, but not the socket.
pub(super) const SOCKET: &str = "HUEY_WORKER_SOCKET";

pub(super) fn socket_name(socket: impl AsFd) -> io::Result<String> {
    Ok(File::from(socket.as_fd().try_clone_to_owned()?).metadata()?.ino().to_string())
}

const LARGEST: usize = 2 * Txn::MAX_BYTES;
const ENCODING: Configuration<LittleEndian, Fixint, Limit<LARGEST>> = legacy().with_limit();

/// Generic so that the master can send tasks by reference.
#[derive(Serialize, Deserialize)]
pub(super) enum Order<S = Stored> {
    Start {
        consumer: String,
        number: usize,
    },
    /// Run these, in order.
    Run(Vec<S>),
    /// These are now in force.
    Notices(Box<Notices>),
    /// Give up those that have not started.
    Recall,
    /// Run the shutdown hooks and exit.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Reply {
    Ready,
    CannotStart(String),
    /// The first unanswered task has ended. Sent before the next starts, so that a crash can be
    /// pinned on the right one.
    Ended(Box<Ending>),
    /// This many tasks, from the end, will not be run.
    Recalled(usize),
    /// It has grown past the memory at which it is recycled, to this many bytes.
    Outgrown(u64),
}

pub(super) fn send(mut socket: &UnixStream, frame: &impl Serialize) -> io::Result<()> {
    socket.write_all(&bincode::serde::encode_to_vec(frame, ENCODING).map_err(io::Error::other)?)
}

/// The frames that arrive, until the other end closes or breaks.
pub(super) fn incoming<T: DeserializeOwned>(socket: UnixStream) -> impl Iterator<Item = T> {
    let mut socket = BufReader::with_capacity(64 << 10, socket);
    std::iter::from_fn(move || bincode::serde::decode_from_std_read(&mut socket, ENCODING).ok())
}
