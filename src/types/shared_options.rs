//! Options in the form that messages and claimed tasks hold them.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::types::options::Options;

static NONE: LazyLock<Options> = LazyLock::new(Options::new);

/// [`Options`] take hundreds of bytes, and a consumer holds thousands of tasks whose options are
/// empty or equal. This takes eight bytes, and its clones share the rest.
#[derive(Debug, Clone, Default)]
pub(crate) struct SharedOptions(Option<Arc<Options>>);

impl SharedOptions {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl PartialEq for SharedOptions {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq::<Options>(&**self, &**other) || **self == **other
    }
}

impl From<Options> for SharedOptions {
    fn from(options: Options) -> Self {
        Self((!options.is_empty()).then(|| Arc::new(options)))
    }
}

impl Deref for SharedOptions {
    type Target = Options;

    fn deref(&self) -> &Options {
        self.0.as_deref().unwrap_or_else(|| &NONE)
    }
}

impl Serialize for SharedOptions {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        Options::serialize(self, to)
    }
}

impl<'a> Deserialize<'a> for SharedOptions {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        Options::deserialize(from).map(Self::from)
    }
}
