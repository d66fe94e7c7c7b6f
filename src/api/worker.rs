//! A worker, as its start-up and shutdown hooks see it.

use std::any::{Any, type_name};
use std::fmt;

use crate::api::types::{Huey, Worker};

impl Worker {
    /// The instance that the worker serves.
    pub fn huey(&self) -> &Huey {
        &self.0.huey
    }

    /// The state of type `T` that the [builder](crate::Builder::state) was given or made.
    ///
    /// # Panics
    ///
    /// If there is no state of type `T`.
    #[track_caller]
    pub fn state<T: Any>(&self) -> &T {
        let Some(state) = self.0.states.get() else {
            panic!("there is no state of type {}; give it to the builder", type_name::<T>());
        };
        state
    }

    /// The worker's number within its consumer, from 1. A replacement worker takes over the number.
    pub fn number(&self) -> usize {
        self.0.number
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(&self.number()).finish()
    }
}
