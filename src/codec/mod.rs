//! Arguments and results as JSON. A value that would not come back the same is refused.

mod faithful;

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::call::{Draft, Target};
use crate::life::{Outcome, Stop};
use crate::message::LARGEST;
use crate::{Call, Context, Failure, FailureKind, Piped, TaskDef};

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, String> {
    faithful::check(value).and_then(|()| serde_json::to_vec(value)).map_err(|it| it.to_string())
}

pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, String> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let error = match T::deserialize(&mut reader) {
        Ok(value) => return reader.end().map(|()| value).map_err(|error| error.to_string()),
        Err(error) => error,
    };
    // Read again, slowly, to learn which field it was.
    let again = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json));
    let text = again.map_or_else(|traced| traced.to_string(), |_: T| error.to_string());
    let position = format!(" at line {} column {}", error.line(), error.column());
    Err(text.strip_suffix(&position).unwrap_or(&text).to_owned())
}

/// Arguments as an object by name, from that, an array by position, or null for none.
pub(crate) fn by_name<'a>(parameters: &[&str], json: &'a [u8]) -> Result<Cow<'a, [u8]>, String> {
    if json.starts_with(b"{") {
        return Ok(json.into());
    }
    let values: Option<Vec<&RawValue>> = serde_json::from_slice(json).map_err(|_| SHAPE)?;
    let values = values.unwrap_or_default();
    if values.len() > parameters.len() {
        return Err(format!("it takes {} and was given {}", parameters.len(), values.len()));
    }
    let named: BTreeMap<_, _> = parameters.iter().zip(values).collect();
    serde_json::to_vec(&named).map(Cow::from).map_err(|error| error.to_string())
}

/// The object `rest`, with `value` for the first of the parameters.
pub(crate) fn with_first(
    parameters: &[&str],
    value: &[u8],
    rest: &[u8],
) -> Result<Vec<u8>, String> {
    let first = parameters.first().ok_or("it has no parameter for the step before it to fill")?;
    let mut named: BTreeMap<String, &RawValue> = decode_borrowed(rest)?;
    named.insert((*first).into(), decode_borrowed(value)?);
    serde_json::to_vec(&named).map_err(|error| error.to_string())
}

fn decode_borrowed<'a, T: serde::Deserialize<'a>>(json: &'a [u8]) -> Result<T, String> {
    serde_json::from_slice(json).map_err(|error| error.to_string())
}

pub(crate) const SHAPE: &str = "they must be an array by position or an object by name";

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
pub struct Codec<T> {
    encode: fn(&T) -> Result<Vec<u8>, String>,
    decode: fn(&[u8]) -> Result<T, String>,
    strays: fn(&[u8]) -> Vec<String>,
}

impl<T> Codec<T> {
    #[allow(clippy::new_without_default, reason = "it is only made in constants")]
    pub const fn new() -> Self
    where
        T: Data,
    {
        Self { encode, decode, strays: strays::<T> }
    }

    pub fn call<R>(&self, def: &'static TaskDef, arguments: &T) -> Call<R> {
        Call::of(Draft::new(Target::Linked(def), (self.encode)(arguments)))
    }

    pub fn piped<I, R>(&self, def: &'static TaskDef, rest: &T) -> Piped<I, R> {
        Piped::of(Draft::new(Target::Linked(def), (self.encode)(rest)))
    }

    /// Stricter than a consumer's reading: at enqueue, a name that fits nothing is a misspelling.
    pub fn check(&self, json: &[u8]) -> Result<(), String> {
        match (self.strays)(json).first() {
            Some(stray) => Err(format!("there is no parameter {stray:?}")),
            None => (self.decode)(json).map(drop),
        }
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

/// The names in an object that a `T` has no use for.
fn strays<T: DeserializeOwned>(json: &[u8]) -> Vec<String> {
    let mut strays = Vec::new();
    let mut reader = serde_json::Deserializer::from_slice(json);
    let _: Result<T, _> = serde_ignored::deserialize(&mut reader, |path| {
        if let serde_ignored::Path::Map { parent: serde_ignored::Path::Root, key } = path {
            strays.push(key);
        }
    });
    strays
}
