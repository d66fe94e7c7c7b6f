//! Application state, by type, and what the application has run where tasks run.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;

use crate::{Failure, Worker};

pub type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

/// One value of each type.
#[derive(Clone, Default)]
pub struct States(HashMap<TypeId, Arc<dyn Any + Send + Sync>>);

impl States {
    pub(crate) fn of<T: Any + Send + Sync>(value: T) -> Self {
        Self([(TypeId::of::<T>(), Arc::new(value) as _)].into())
    }

    pub(crate) fn get<T: Any>(&self) -> Option<&T> {
        self.0.get(&TypeId::of::<T>())?.downcast_ref()
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}

/// An initialiser.
#[derive(Clone)]
pub enum Setup {
    Sync(Arc<dyn Fn() -> Result<States, Failure> + Send + Sync>),
    Async(Arc<dyn Fn() -> BoxFuture<Result<States, Failure>> + Send + Sync>),
}

pub type WorkerHook = Box<dyn Fn(&Worker) -> Result<(), Failure> + Send + Sync>;

/// What a builder gathers for the processes that run tasks.
#[derive(Default)]
pub struct Provisions {
    pub states: States,
    pub setups: Vec<Setup>,
    pub on_start: Vec<WorkerHook>,
    pub on_stop: Vec<WorkerHook>,
}
