//! Tasks whose codec is not JSON.

use std::collections::BTreeMap;
use std::error::Error;

use huey::{Codec, Failure, TaskDef, task};
use serde::Serialize;
use serde::de::DeserializeSeed;

pub const ALL: [&TaskDef; 5] = [packed::DEF, compact::DEF, mirrored::DEF, grid::DEF, count::DEF];

/// JSON written backwards.
pub struct Mirror;

impl Codec for Mirror {
    const NAME: &str = "mirror";

    fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Box<dyn Error>> {
        Ok(serde_json::to_vec(value)?.into_iter().rev().collect())
    }

    fn decode<'a, S: DeserializeSeed<'a>>(
        bytes: &'a [u8],
        seed: S,
    ) -> Result<S::Value, Box<dyn Error>> {
        let json: Vec<_> = bytes.iter().rev().copied().collect();
        Ok(seed.deserialize(&mut serde_json::Deserializer::from_reader(&json[..]))?)
    }
}

#[task(codec = huey::MessagePack)]
pub fn packed(a: i64, b: i64) -> i64 {
    a + b
}

#[task(codec = huey::Bincode, name = "compact")]
pub fn compact(a: i64, b: i64) -> i64 {
    a + b
}

#[task(codec = Mirror)]
pub fn mirrored(a: i64, b: i64) -> i64 {
    a + b
}

/// Takes a map that JSON cannot hold, because its keys are tuples and its values may be NaN.
#[task(codec = huey::MessagePack, unique)]
pub fn grid(cells: BTreeMap<(u8, u8), f64>) -> Vec<f64> {
    cells.into_values().collect()
}

#[task(codec = huey::Bincode)]
pub fn count(outcomes: Vec<Result<i64, Failure>>, extra: i64) -> i64 {
    outcomes.into_iter().flatten().sum::<i64>() + extra
}
