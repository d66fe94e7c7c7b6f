//! The encoders and decoders that `#[task]` creates for a function's arguments and result.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::api::types::{Context, TaskDef};
use crate::format::codec;
use crate::format::codec::provided::Codec;
use crate::format::codec::{fields, json, tree};
use crate::format::payload::MAX_PAYLOAD_BYTES;
use crate::task::call::{Call, Piped, Target, UntypedCall};
use crate::types::control::{RunError, RunResult};
use crate::types::error::Result;
use crate::types::failure::{Failure, FailureKind};
use crate::types::panics;

/// What can be a task's argument or result.
#[diagnostic::on_unimplemented(
    message = "a task's arguments and result are stored, so `{Self}` must derive serde's \
               `Serialize` and `Deserialize`",
    label = "this cannot be stored"
)]
pub trait Data: Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Serialize + DeserializeOwned> Data for T {}

/// The functions that encode and decode a `T`. Only the constructors need `T: Data`, so a type that
/// serde cannot store causes one compile error and not one at every use.
pub struct Typed<T> {
    encode: fn(&T) -> Result<Vec<u8>, String>,
    decode: fn(&[u8]) -> Result<T, String>,
    to_json: fn(&T) -> Result<Vec<u8>, String>,
    unknown_names: fn(&[u8]) -> Vec<String>,
}

impl<T> Typed<T> {
    #[allow(clippy::new_without_default, reason = "it is only made in constants")]
    pub const fn new() -> Self
    where
        T: Data,
    {
        Self {
            encode: json::encode,
            decode: codec::decode,
            unknown_names: json::unknown_names::<T>,
            to_json: json::encode,
        }
    }

    /// Encodes a result as one value, with the codec `C`.
    pub const fn whole<C: Codec>() -> Self
    where
        T: Data,
    {
        Self { encode: tree::leaf::<C, T>, ..Self::new() }
    }

    /// Encodes each argument separately with the codec `C`, so that a workflow can add the first
    /// argument later.
    pub const fn apart<C: Codec>() -> Self
    where
        T: Data,
    {
        Self { encode: fields::encode::<C, T>, ..Self::new() }
    }

    pub fn json(&self, encoded: &[u8]) -> Result<Vec<u8>, String> {
        panics::as_error(|| (self.to_json)(&(self.decode)(encoded)?))
    }

    pub fn call<R>(&self, def: &'static TaskDef, arguments: &T) -> Call<R> {
        Call::of(UntypedCall::new(Target::Linked(&def.signature), self.encode_readable(arguments)))
    }

    pub fn piped<I, R>(&self, def: &'static TaskDef, rest: &T) -> Piped<I, R> {
        Piped::of(UntypedCall::new(Target::Linked(&def.signature), self.encode_readable(rest)))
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

    /// Checks arguments at enqueue. This is stricter than a consumer's decoding, because an unknown
    /// name in a new call is a misspelling.
    pub fn check(&self, json: &[u8]) -> Result<(), String> {
        panics::as_error(|| match (self.unknown_names)(json).first() {
            Some(unknown) => Err(format!("there is no parameter {unknown:?}")),
            None => (self.decode)(json).map(drop),
        })
    }

    pub fn arguments(&self, context: &Context) -> Result<T, RunError> {
        let job = context.job();
        codec::by_name(job.signature.parameters, job.arguments())
            .and_then(|json| (self.decode)(&json))
            .map_err(RunError::Unreadable)
    }

    pub fn result(&self, returned: Result<T, RunError>) -> RunResult {
        let why = match (self.encode)(&returned?) {
            Ok(json) if json.len() <= MAX_PAYLOAD_BYTES => return Ok(json),
            Ok(json) => format!("it is {} bytes, and the limit is {MAX_PAYLOAD_BYTES}", json.len()),
            Err(why) => why,
        };
        let message = format!("the result cannot be stored: {why}");
        Err(RunError::Failed(Failure::new(FailureKind::Error, message)))
    }
}
