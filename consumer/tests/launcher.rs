//! The installed `consumer` program, in Cargo projects of a user's own.

#![allow(clippy::unwrap_used, reason = "a test")]

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use huey_test_support::process::Process;
use huey_test_support::until;
use rustix::process::Signal;

const LIBRARY: &str = r#"
pub fn huey() -> huey::Result<huey::Huey> {
    huey::Huey::builder("my-app").storage("sqlite://tasks.db").build()
}

#[huey::task]
pub fn about() -> (u32, bool, String) {
    (std::process::id(), cfg!(debug_assertions), huey_test_patched::WORD.into())
}

#[huey::task]
pub fn panics() {
    panic!("no abort");
}
"#;

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn write(project: &Path, path: &str, text: &str) {
    fs::create_dir_all(project.join(path).parent().unwrap()).unwrap();
    fs::write(project.join(path), text).unwrap();
}

/// A workspace with a patch, and a profile that aborts on a panic and differs for dependencies.
fn create(project: &Path) {
    let package =
        |name| format!("[package]\nname = \"{name}\"\nversion = \"0.1.0\"\nedition = \"2021\"\n");
    let huey = format!("[dependencies]\nhuey-rs = {{ path = {:?} }}\n", repository());
    let root = r#"
        [workspace]
        members = ["app", "tool"]
        resolver = "2"
        [patch.crates-io]
        huey-test-patched = { path = "patched" }
        [profile.dev]
        debug = false
        panic = "abort"
        debug-assertions = false
        [profile.dev.package."*"]
        debug-assertions = true
    "#;
    write(project, "Cargo.toml", root);
    fs::copy(repository().join("Cargo.lock"), project.join("Cargo.lock")).unwrap();
    write(project, "app/Cargo.toml", &(package("my-app") + &huey + "huey-test-patched = \"0.1\""));
    write(project, "app/src/lib.rs", LIBRARY);
    write(project, "tool/Cargo.toml", &package("tool"));
    write(project, "tool/src/main.rs", "fn main() {}");
    write(project, "patched/Cargo.toml", &package("huey-test-patched"));
    write(project, "patched/src/lib.rs", "pub const WORD: &str = \"patched\";");
}

/// Waits for as long as a build may take.
fn built(mut process: Process) -> Process {
    while !process.has_exited() {
        std::thread::sleep(Duration::from_millis(100));
    }
    process
}

#[test]
fn consumer_builds_and_becomes_a_runner_for_the_application() {
    let directory = tempfile::tempdir().unwrap();
    let (project, launcher) = (directory.path(), Path::new(env!("CARGO_BIN_EXE_consumer")));
    let run = |program: &Path, words: &str| {
        let mut command = Command::new(program);
        command.args(words.split_whitespace()).current_dir(project);
        // This build directory and profile already hold most of what the runner needs.
        command
            .env("CARGO_TARGET_DIR", launcher.ancestors().nth(2).unwrap())
            .env("HUEY_PROFILE", "dev");
        // Cargo sets these variables for a test, and the build that this test starts would inherit them.
        // When they change, Cargo builds the ring crate again, and so every crate that uses it.
        let is_from_cargo =
            |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        for name in std::env::vars().map(|(name, _)| name).filter(is_from_cargo) {
            command.env_remove(name);
        }
        Process::spawn(&mut command, project.join(format!("{}.log", words.replace('/', "-"))))
    };
    let start = |words| run(launcher, words);
    start("my_app::huey").fails(1, "run this inside the application's Cargo project");
    start("-w 4").fails(2, "as in `consumer my_app::huey`");
    start("my_app.huey").fails(2, "nor a path such as my_app::huey");
    create(project);
    built(start("my_ap::huey")).fails(1, "this project has no library my_ap; it has ");
    built(start("tool::huey")).fails(1, "huey_consumer::main!(crate::huey)");
    built(start("my_app::hueyy")).fails(1, "(did you mean `huey`?)");
    assert!(
        built(start("my_app::huey enqueue panics")).succeeds().starts_with("building a runner")
    );

    let mut consumer = start("my_app::huey -w 4").ready();
    let about = |word| format!("[{},false,\"{word}\"]\n", consumer.pid());
    assert!(
        built(start("my_app::huey enqueue about --wait 60"))
            .succeeds()
            .ends_with(&about("patched"))
    );
    assert!(consumer.log().contains("panicked: no abort"));

    write(project, "patched/src/lib.rs", "pub const WORD: &str = \"edited\";");
    consumer.signal(Signal::HUP);
    until("a reload", || consumer.log().matches("ready").count() == 2);
    built(start("my_app::huey build -o out/runner")).succeeds();
    fs::remove_file(project.join("Cargo.toml")).unwrap();
    let mut runner = run(&project.join("out/runner"), "enqueue about --wait 60");
    assert_eq!(runner.succeeds(), about("edited"));
    consumer.stop();
}
