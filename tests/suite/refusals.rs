//! What is far past a limit is refused by a process that has too little memory to take it.

#![cfg(target_os = "linux")]

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use huey_tests::app::add;
use huey_tests::excessive::exceed;

use crate::world::{APP, World, failure, result};

/// The application with at most 400 MiB of data. It aborts if it needs more.
fn capped(world: &World, words: &str) -> Command {
    let mut command = world.program("prlimit", &format!("--data={}", 400 << 20));
    command.arg(APP).args(words.split(' '));
    command
}

#[test]
fn a_task_that_goes_past_a_limit_is_told_which() {
    let world = World::new();
    let mut consumer = world.spawn(&mut capped(&world, "-w 1")).ready();
    for (limit, expected) in [
        ("result", "16777216"),
        ("arguments", "16777216"),
        ("headers", "over 65536 bytes"),
        ("value", "16777216"),
        ("checkpoint", "the limit is 16777216"),
        ("signal", "the limit is 16777216"),
        ("entry", "over 256 KiB"),
        ("rule", "100000"),
        ("history", "at most 16777216 bytes of values"),
        ("links", "at most 2000000 links"),
    ] {
        let why = failure(&world.enqueue(exceed::task(limit.into()))).to_string();
        assert!(why.contains(expected), "{limit}: {why}");
    }
    assert_eq!(result(&world.enqueue(add::task(1, 2))), 3);
    consumer.stop();
}

#[test]
fn an_endless_line_is_refused() {
    let world = World::new();
    for command in ["enqueue --from /dev/zero", "schedule import /dev/zero"] {
        world.spawn(&mut capped(&world, command)).fails(1, "line 1");
    }
}

#[test]
fn the_api_stops_reading_an_endless_body() {
    let world = World::new();
    let mut api = world.spawn(&mut capped(&world, "api --listen 0 --token token"));
    let url = api.url();
    let address = url.split('/').nth(2).unwrap();
    let mut stream = TcpStream::connect(address).unwrap();
    let head = "Authorization: Bearer token\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked";
    write!(stream, "POST /api/v1/tasks HTTP/1.1\r\nHost: {address}\r\n{head}\r\n\r\n").unwrap();
    let megabyte = format!("100000\r\n{}\r\n", " ".repeat(1 << 20));
    let sent = (0..1000).take_while(|_| stream.write_all(megabyte.as_bytes()).is_ok()).count();
    assert!((16..100).contains(&sent), "it took {sent} MiB");
    assert!(!api.has_exited());
}
