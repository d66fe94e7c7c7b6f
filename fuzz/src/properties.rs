//! Damages valid input at random, from fixed seeds. Reading it must neither panic nor allocate more
//! than the stated limit.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use huey::internal::Core;
use huey::{Call, Failure, Huey, task};

use crate::{file_log, message, sample, stored_value, text};

/// A message is at most 16 MiB once expanded, and is held with one copy of its parts.
const MAX_BYTES: u64 = 33 << 20;

type Arguments = (String, Vec<Result<u64, Failure>>, Option<BTreeMap<String, f64>>);

mod other {
    use super::*;

    #[task(name = "sample.packed", codec = huey::MessagePack)]
    pub fn packed(
        text: String,
        numbers: Vec<Result<u64, Failure>>,
        more: Option<BTreeMap<String, f64>>,
    ) -> usize {
        sample(text, numbers, more)
    }

    #[task(name = "sample.compact", codec = huey::Bincode)]
    pub fn compact(
        text: String,
        numbers: Vec<Result<u64, Failure>>,
        more: Option<BTreeMap<String, f64>>,
    ) -> usize {
        sample(text, numbers, more)
    }
}

/// A message in each codec, plain and compressed, and the records of those.
fn messages() -> Vec<Vec<u8>> {
    let mut all = Vec::new();
    for (compress, length) in [(false, 3), (true, 600)] {
        let huey = Huey::builder("fuzz").storage("memory://").compress(compress).build().unwrap();
        let given = || -> Arguments {
            ("é".repeat(length), vec![Ok(1), Ok(u64::MAX)], Some([("k".into(), 0.5)].into()))
        };
        let tasks: [fn(_, _, _) -> Call<usize>; 3] =
            [sample::task, other::packed::task, other::compact::task];
        for task in tasks {
            let (text, numbers, more) = given();
            let call = task(text, numbers, more)
                .header("a", "b")
                .unique(true)
                .retry_delay(Duration::from_secs(1));
            let handle = huey.enqueue(call).unwrap();
            all.push(huey.client().find(handle.id().as_str()).unwrap().unwrap().task.body);
            handle.revoke().unwrap();
            all.push(huey.client().value(&format!("dropped/{}", handle.id())).unwrap().unwrap());
        }
    }
    all
}

/// A whole log, and the payload of each of its frames.
fn logs() -> Vec<Vec<u8>> {
    let log = &include_bytes!("../../tests/fixtures/format-1/file.log")[..];
    // The frames follow the title's line and the 36 bytes of the origin.
    let title = log.iter().position(|it| *it == b'\n').unwrap();
    let (mut all, mut rest) = (vec![log.to_vec()], &log[title + 1 + 36..]);
    while let Some(length) = rest.first_chunk().map(|it| u32::from_be_bytes(*it) as usize) {
        all.push(rest[12..12 + length].to_vec());
        rest = &rest[12 + length..];
    }
    all
}

fn damage(random: &mut Rng, bytes: &mut Vec<u8>) {
    // Large lengths, as envelopes, MessagePack and bincode write them, and deep nesting.
    let pieces: [&[u8]; 8] = [
        &[0xff; 8],
        &[0, 0xff, 0xff, 0xff],
        &[0xdd, 0x7f, 0xff, 0xff, 0xff],
        &[0xdb, 0x7f, 0xff, 0xff, 0xff],
        &[0xc6, 0x7f, 0xff, 0xff, 0xff],
        &[0xff, 0xff, 0xff, 0x7f, 0, 0, 0, 0],
        &[0x91; 300],
        &[b'['; 300],
    ];
    let (at, piece) = (random.usize(..=bytes.len()), pieces[random.usize(..pieces.len())]);
    let end = |length: usize| bytes.len().min(at + length);
    match random.u8(..8) {
        0 => bytes.truncate(at),
        1 => drop(bytes.splice(at..at, piece.iter().copied())),
        2 | 3 => drop(bytes.splice(at..end(piece.len()), piece.iter().copied())),
        4 => drop(bytes.splice(at..end(1), [random.u8(b'0'..=b'9')])),
        _ => drop(bytes.splice(at..end(1), [random.u8(..)])),
    }
}

fn write_corpus(name: &str, inputs: &[Vec<u8>]) {
    if let Some(corpus) =
        std::env::var_os("WRITE_CORPUS").map(|it| std::path::Path::new(&it).join(name))
    {
        std::fs::create_dir_all(&corpus).unwrap();
        inputs
            .iter()
            .enumerate()
            .for_each(|(at, it)| std::fs::write(corpus.join(at.to_string()), it).unwrap());
    }
}

fn withstands(name: &str, sound: &[Vec<u8>], read: fn(&[u8]) -> bool) {
    assert!(sound.iter().all(|bytes| read(bytes)));
    write_corpus(name, sound);
    let mut verdicts = [0; 2];
    for seed in 0..5000 {
        let mut random = Rng::with_seed(seed);
        let mut bytes = sound[random.usize(..sound.len())].clone();
        (0..random.usize(1..3)).for_each(|_| damage(&mut random, &mut bytes));
        let used = allocation_counter::measure(|| verdicts[usize::from(read(&bytes))] += 1);
        assert!(used.bytes_max <= MAX_BYTES, "seed {seed} took {} bytes", used.bytes_max);
    }
    assert!(verdicts.iter().all(|count| *count > 250), "refused and read: {verdicts:?}");
}

#[test]
fn no_damaged_message_or_record_panics_or_takes_too_much_memory() {
    withstands("message", &messages(), message);
}

#[test]
fn no_damaged_log_panics_or_takes_too_much_memory() {
    withstands("file_log", &logs(), file_log);
}

#[test]
fn no_damaged_text_panics_or_takes_too_much_memory() {
    let texts = [
        "*/15 9-17 1,15,L JAN-JUN MON-FRI",
        "30 2 * * 5#2",
        "@daily",
        "DTSTART;TZID=America/New_York:20300131T090000\nRRULE:FREQ=MONTHLY;INTERVAL=2;BYDAY=MO,-1FR;BYSETPOS=1;COUNT=9",
        "FREQ=WEEKLY;WKST=SU;BYHOUR=9,17;BYMINUTE=30;UNTIL=20400101T000000Z",
        "2030-01-31T09:00:00+01:00",
        "postgres://ann:p%40ss@[::1]:5432,db/app?sslmode=require&schema=tasks&pool_size=5&options=-c%20a%3Db",
        "rediss-sentinel://ann:p%40ss@one:26379,two/main/2?sentinel_password=x&timeout=2.5#insecure",
        "redis-unix:///run/redis.sock?db=3",
        "sqlite:app.db?mode=rwc&sync=off",
    ];
    withstands("text", &texts.map(Vec::from), text);
}

#[test]
fn no_damaged_value_in_a_storage_panics_or_stops_the_work() {
    assert!(stored_value(&[0; 4]));
    let pieces = ["", "0", "-", "9999999999", "99999999999999999", "null", "\"", "\\u001f", "é"];
    let edit = |seed| {
        let mut random = Rng::with_seed(seed);
        let head = [random.u8(..), random.u8(..), random.u8(..), random.u8(..3)];
        [&head, random.choice(pieces).unwrap().as_bytes()].concat()
    };
    let edits = Vec::from_iter((0..300).map(edit));
    write_corpus("stored_value", &edits);
    let unharmed = edits.iter().filter(|edit| stored_value(edit)).count();
    assert!((30..290).contains(&unharmed), "{unharmed} edits did no harm");
}
