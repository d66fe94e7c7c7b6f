//! The application's state, which tasks reach by its type.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::Arc;

/// One value of each type.
#[derive(Clone, Default)]
pub struct States(HashMap<TypeId, Arc<dyn Any + Send + Sync>>);

impl States {
    pub fn of<T: Any + Send + Sync>(value: T) -> Self {
        Self([(TypeId::of::<T>(), Arc::new(value) as _)].into())
    }

    pub fn get<T: Any>(&self) -> Option<&T> {
        self.0.get(&TypeId::of::<T>())?.downcast_ref()
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }
}
