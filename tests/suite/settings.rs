//! The consumer's flags and variables, as deployment tools and people really set them.

use std::fs;
use std::net::TcpListener;

use huey_test_support::http::get;
use huey_test_support::servers::free_port;
use huey_test_support::until;
use huey_tests::app::{add, fail};

use crate::world::{World, result};

#[test]
fn every_empty_variable_means_the_default() {
    let world = World::new();
    let help = world.run("--help") + &world.run("dashboard --help");
    let names: Vec<_> =
        help.split("[env: ").skip(1).map(|it| it.split(['=', ']']).next().unwrap()).collect();
    assert!(names.len() > 20 && names.contains(&"HUEY_WORKERS"), "{names:?}");
    for empty in ["", " "] {
        let handle = world.enqueue(add::task(1, 2));
        let variables = names.iter().chain(&["HUEY_LOG", "RUST_LOG"]).map(|name| (name, empty));
        let log = world.spawn(world.command("--burst").envs(variables)).succeeds();
        assert!(result(&handle) == 3 && log.contains("ready"), "{log}");
    }
}

#[test]
fn variables_from_a_file_with_windows_line_ends_mean_the_same() {
    let world = World::new();
    let mut command = world.command("");
    command.envs([
        ("HUEY_WORKERS", "2\r"),
        ("HUEY_BURST", "false\r"),
        ("HUEY_MAX_JOBS", "1\r"),
        ("HUEY_GRACEFUL_SIGNAL", "TERM\r"),
        ("HUEY_LOG_FORMAT", "json\r"),
        ("HUEY_LOGFILE", "consumer.log\r"),
        ("HUEY_LOG", "info\r"),
    ]);
    // A burst would end before this is due.
    let handle = world.enqueue(add::task(1, 2).delay(std::time::Duration::from_secs(1)));
    world.spawn(&mut command).succeeds();
    assert_eq!(handle.poll().unwrap(), Some(3));
    assert!(fs::read_to_string(world.path("consumer.log")).unwrap().starts_with('{'));
}

#[test]
fn no_spelling_of_a_log_level_turns_errors_off() {
    let world = World::new();
    let run = |filter| world.spawn(world.command("--burst").env("HUEY_LOG", filter));
    for (filter, has_info) in [
        ("warning", false),
        ("CRITICAL", false),
        ("inof", false),
        ("warn, huey_consumer=info", true),
        ("huey_consumer = Info ,", true),
    ] {
        world.enqueue(fail::task(0).retries(0));
        let log = run(filter).succeeds();
        assert_eq!(
            (log.contains("ERROR"), log.contains("INFO")),
            (true, has_info),
            "{filter}: {log}"
        );
    }
    run("huey=loud").fails(1, "HUEY_LOG is not a filter");
}

#[test]
fn a_log_file_is_followed_through_rotation() {
    let (world, name) = (World::new(), "consumer.log");
    let has = |name: &str, text: &str| {
        fs::read_to_string(world.path(name)).is_ok_and(|log| log.contains(text))
    };
    let _consumer = world.spawn(&mut world.command("-l consumer.log"));
    until("the first lines", || has(name, "ready"));
    for creates_new in [true, false] {
        fs::rename(world.path(name), world.path("old.log")).unwrap();
        if creates_new {
            fs::write(world.path(name), "").unwrap();
        }
        let handle = world.enqueue(add::task(1, 2));
        until("a line in the new file", || has(name, handle.id().as_str()));
        assert!(!has("old.log", handle.id().as_str()));
    }
}

#[test]
fn a_queue_that_has_never_been_seen_is_warned_of() {
    let world = World::new();
    world.enqueue(add::task(1, 2).queue("used"));
    world.run("--burst -Q used");
    world.enqueue(add::task(1, 2).queue("waiting"));
    let log = world.run("--burst -Q a:8,default,used,waiting");
    assert_eq!(log.matches("no task has been seen").count(), 1, "{log}");
    assert!(log.contains("a weight is written as a=8"), "{log}");
}

#[test]
fn a_port_after_a_colon_is_served_in_both_families() {
    let (world, port) = (World::new(), free_port());
    let _consumer = world.consumer(&format!("--metrics :{port}"));
    let has_ipv6 = TcpListener::bind("[::1]:0").is_ok();
    for host in ["127.0.0.1"].into_iter().chain(has_ipv6.then_some("[::1]")) {
        assert_eq!(get(&format!("http://{host}:{port}/healthz")).status, 200);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_abstract_notify_socket_hears_of_readiness() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    let world = World::new();
    let socket =
        UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&world.name).unwrap()).unwrap();
    socket.set_read_timeout(Some(huey_test_support::PATIENCE)).unwrap();
    let _consumer = world.spawn(world.command("").env("NOTIFY_SOCKET", format!("@{}", world.name)));
    let mut message = [0; 512];
    until("READY", || socket.recv(&mut message).is_ok_and(|_| message.starts_with(b"READY=1")));
}
