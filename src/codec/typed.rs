//! What `#[task]` makes for the arguments and for the result of one function.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Codec, by_name, decode, encode, json, tree};
use crate::call::{Draft, Target};
use crate::life::{Outcome, Stop};
use crate::message::LARGEST;
use crate::{Call, Context, Failure, FailureKind, Piped, TaskDef, panics};

/// What can be a task's argument or result.
#[diagnostic::on_unimplemented(
    message = "a task's arguments and result are stored, so `{Self}` must derive serde's \
               `Serialize` and `Deserialize`",
    label = "this cannot be stored"
)]
pub trait Data: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Data for T {}

/// How a type is written and read. Only making one needs the type's bounds.
pub struct Typed<T> {
    encode: fn(&T) -> Result<Vec<u8>, String>,
    decode: fn(&[u8]) -> Result<T, String>,
    to_json: fn(&T) -> Result<Vec<u8>, String>,
    strays: fn(&[u8]) -> Vec<String>,
}

impl<T> Typed<T> {
    #[allow(clippy::new_without_default, reason = "it is only made in constants")]
    pub const fn new() -> Self
    where
        T: Data,
    {
        Self { encode, decode, strays: json::strays::<T>, to_json: json::encode }
    }

    /// For a result that `C` writes.
    pub const fn whole<C: Codec>() -> Self
    where
        T: Data,
    {
        Self { encode: tree::leaf::<C, T>, ..Self::new() }
    }

    /// For arguments that `C` writes. Each is apart, so that a step can be given its first.
    pub const fn apart<C: Codec>() -> Self
    where
        T: Data,
    {
        Self { encode: super::fields::encode::<C, T>, ..Self::new() }
    }

    pub fn json(&self, encoded: &[u8]) -> Result<Vec<u8>, String> {
        panics::as_error(|| (self.to_json)(&(self.decode)(encoded)?))
    }

    pub fn call<R>(&self, def: &'static TaskDef, arguments: &T) -> Call<R> {
        Call::of(Draft::new(Target::Linked(def), self.encode_readable(arguments)))
    }

    pub fn piped<I, R>(&self, def: &'static TaskDef, rest: &T) -> Piped<I, R> {
        Piped::of(Draft::new(Target::Linked(def), self.encode_readable(rest)))
    }

    /// serde writes some values that it cannot read, such as a map with integer keys inside an
    /// internally tagged enum. A panic here is left for the consumer to record as the task's failure.
    fn encode_readable(&self, arguments: &T) -> Result<Vec<u8>, String> {
        let encoded = (self.encode)(arguments)?;
        match panics::caught(|| (self.decode)(&encoded).map(drop)) {
            Ok(Err(why)) => Err(format!("the task could not read them back: {why}")),
            Ok(Ok(())) | Err(_) => Ok(encoded),
        }
    }

    /// Stricter than a consumer's reading: at enqueue, a name that fits nothing is a misspelling.
    pub fn check(&self, json: &[u8]) -> Result<(), String> {
        panics::as_error(|| match (self.strays)(json).first() {
            Some(stray) => Err(format!("there is no parameter {stray:?}")),
            None => (self.decode)(json).map(drop),
        })
    }

    pub fn arguments(&self, context: &Context) -> Result<T, Stop> {
        let job = context.job();
        by_name(job.definition().parameters, job.arguments())
            .and_then(|json| (self.decode)(&json))
            .map_err(Stop::Unreadable)
    }

    pub fn result(&self, returned: Result<T, Stop>) -> Outcome {
        let why = match (self.encode)(&returned?) {
            Ok(json) if json.len() <= LARGEST => return Ok(json),
            Ok(json) => format!("it is {} bytes, and the limit is {LARGEST}", json.len()),
            Err(why) => why,
        };
        let message = format!("the result cannot be stored: {why}");
        Err(Stop::Failed(Failure::new(FailureKind::Error, message)))
    }
}
