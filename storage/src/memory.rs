//! The `memory://` backend: rows behind one mutex. They are lost when the storage is dropped.

use std::sync::Mutex;

use crate::local::rows::Rows;
use crate::local::tables::Tables;
use crate::local::{Engine, Local};
use crate::mutex::locked;
use crate::{Clock, Result};

pub(crate) fn open(rows: Rows, clock: Clock) -> Local<Memory> {
    Local::in_process(Memory(Mutex::new(rows)), "memory://".into(), clock)
}

pub(crate) struct Memory(Mutex<Rows>);

impl Engine for Memory {
    fn read<T>(&self, work: impl FnOnce(&dyn Tables) -> Result<T>) -> Result<T> {
        work(&*locked(&self.0))
    }

    fn write<T>(&self, _: bool, work: impl FnOnce(&mut dyn Tables) -> Result<T>) -> Result<T> {
        work(&mut *locked(&self.0))
    }
}
