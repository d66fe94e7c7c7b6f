//! What the fuzz targets do with their bytes. See `docs/formats.md` for how to run them.

#[cfg(test)]
mod properties;
mod stored;
mod text;
mod workload;

use std::collections::BTreeMap;
use std::fs;
use std::sync::LazyLock;

use huey::{Huey, task};

pub use self::stored::stored_value;
pub use self::text::text;

/// A fuzz target. Built without the fuzzer, it reads the files that it is given.
#[macro_export]
macro_rules! target {
    ($read:path) => {
        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
            $read(bytes);
        });

        #[cfg(not(fuzzing))]
        fn main() -> std::io::Result<()> {
            std::env::args_os()
                .skip(1)
                .try_for_each(|path| std::fs::read(path).map(|it| _ = $read(&it)))
        }
    };
}

#[task(name = "sample", retries = 1)]
fn sample(
    text: String,
    numbers: Vec<Result<u64, huey::Failure>>,
    more: Option<BTreeMap<String, f64>>,
) -> usize {
    text.len() + numbers.len() + more.unwrap_or_default().len()
}

/// The first instance has no secret, so that input reaches the code behind the signature check.
/// The second has secrets, so that the check itself is fuzzed.
static INSTANCES: LazyLock<[Huey; 2]> = LazyLock::new(|| {
    let builder = || Huey::builder("fuzz").storage("memory://");
    [builder(), builder().secrets(["new", "old"]).accept_unsigned(true).compress(true)]
        .map(|it| it.build().unwrap())
});

/// Reads the bytes as a message and as a record, and says whether they were one.
pub fn message(bytes: &[u8]) -> bool {
    INSTANCES.iter().filter(|huey| huey::fuzz::read(huey, "sample", bytes)).count() > 0
}

/// Reads the bytes as a whole log and as one frame's payload, and says whether they were one.
pub fn file_log(bytes: &[u8]) -> bool {
    thread_local!(static DIRECTORY: tempfile::TempDir = tempfile::tempdir().unwrap());
    let is_log = DIRECTORY.with(|directory| {
        fs::create_dir_all(directory.path().join("fuzz")).unwrap();
        fs::write(directory.path().join("fuzz/log"), bytes).unwrap();
        let storage =
            huey::storage::open(&format!("file://{}", directory.path().display()), "fuzz");
        storage.unwrap().get(&[]).is_ok()
    });
    huey::storage::read_frame(bytes) || is_log
}
