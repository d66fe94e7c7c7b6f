//! The installed `consumer` program, in Cargo projects of a user's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use crate::world::{APP, Process, World};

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

/// Cargo builds a package's programs for its own tests only, so this one is built here.
fn launcher() -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--quiet", "--workspace", "--bin", "consumer", "--bin", "test-app"]);
    assert!(cargo.current_dir(repository()).status().unwrap().success());
    Path::new(APP).with_file_name("consumer")
}

fn write(world: &World, path: &str, text: &str) {
    fs::create_dir_all(world.path(path).parent().unwrap()).unwrap();
    fs::write(world.path(path), text).unwrap();
}

/// A workspace with a patch, and profiles that abort on a panic.
fn project(world: &World) {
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
        [profile.release]
        opt-level = 0
        debug-assertions = true
        overflow-checks = true
        panic = "abort"
    "#;
    write(world, "Cargo.toml", root);
    fs::copy(repository().join("Cargo.lock"), world.path("Cargo.lock")).unwrap();
    write(world, "app/Cargo.toml", &(package("my-app") + &huey + "huey-test-patched = \"0.1\""));
    write(world, "app/src/lib.rs", LIBRARY);
    write(world, "tool/Cargo.toml", &package("tool"));
    write(world, "tool/src/main.rs", "fn main() {}");
    write(world, "patched/Cargo.toml", &package("huey-test-patched"));
    write(world, "patched/src/lib.rs", "pub const WORD: &str = \"patched\";");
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
    let (world, launcher) = (World::new(), launcher());
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("launcher");
    let start =
        |words| world.spawn(world.program(&launcher, words).env("CARGO_TARGET_DIR", &target));
    start("my_app::huey").fails(1, "run this inside the application's Cargo project");
    start("-w 4").fails(2, "as in `consumer my_app::huey`");
    start("my_app.huey").fails(2, "nor a path such as my_app::huey");
    project(&world);
    built(start("my_ap::huey")).fails(1, "this project has no library my_ap; it has ");
    built(start("tool::huey")).fails(1, "huey_consumer::main!(crate::huey)");
    built(start("my_app::hueyy")).fails(1, "(did you mean `huey`?)");
    built(start("my_app::huey enqueue panics")).succeeds();

    let mut consumer = start("my_app::huey -w 4").ready();
    let about = |word| format!("[{},true,\"{word}\"]\n", consumer.pid());
    assert!(
        built(start("my_app::huey enqueue about --wait 60"))
            .succeeds()
            .ends_with(&about("patched"))
    );
    assert!(consumer.log().contains("panicked: no abort"));

    write(&world, "patched/src/lib.rs", "pub const WORD: &str = \"edited\";");
    consumer.signal(Signal::HUP);
    huey_tests::until("a reload", || consumer.log().matches("ready").count() == 2);
    built(start("my_app::huey build -o out/runner")).succeeds();
    fs::remove_file(world.path("Cargo.toml")).unwrap();
    let mut runner = world.program(world.path("out/runner"), "enqueue about --wait 60");
    assert_eq!(world.spawn(runner.env("PATH", "")).succeeds(), about("edited"));
    consumer.stop();
}
