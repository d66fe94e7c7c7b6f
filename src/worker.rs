//! A worker, as its start-up and shutdown hooks see it.

use std::any::{Any, type_name};
use std::fmt;
use std::sync::Arc;

use crate::Huey;
use crate::state::States;

/// One of a consumer's threads or processes. With `-k async`, one worker runs all the tasks.
#[derive(Clone)]
pub struct Worker(Arc<(Huey, States, usize)>);

impl Worker {
    #[doc(hidden)]
    pub fn new(huey: Huey, states: States, number: usize) -> Self {
        Self(Arc::new((huey, states, number)))
    }

    /// The instance that it serves.
    pub fn huey(&self) -> &Huey {
        &self.0.0
    }

    /// The state of type `T` that the [builder](crate::Builder::state) was given or made.
    ///
    /// # Panics
    ///
    /// If there is none.
    #[track_caller]
    pub fn state<T: Any>(&self) -> &T {
        let Some(state) = self.0.1.get() else {
            panic!("there is no state of type {}; give it to the builder", type_name::<T>());
        };
        state
    }

    /// Its number in its consumer, from 1. A replacement takes over the number.
    pub fn number(&self) -> usize {
        self.0.2
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(&self.number()).finish()
    }
}
