//! The files under `systemd/` and `examples/deploy/`, and the notify protocol.

use std::fs;
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use huey::internal::Core;
use huey_test_support::process::{is_alive, send};
use huey_test_support::{PATIENCE, eventually};
use huey_tests::app::{add, hold};
use rustix::process::Signal;

use crate::world::{APP, World, result};

fn shipped(path: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)).unwrap()
}

fn installed(path: &str) -> String {
    shipped(path).replace("/usr/local/bin/my-app-consumer", APP)
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs systemd-analyze; scripts/test runs it"]
fn the_units_pass_systemd_analyze_and_are_hardened() {
    let world = World::new();
    for unit in ["huey.service", "huey-worker@.service"] {
        fs::write(world.path(unit), installed(&format!("systemd/{unit}"))).unwrap();
        let analyze = |words| {
            world.spawn(world.program("systemd-analyze", words).arg(world.path(unit))).succeeds()
        };
        assert!(!analyze("verify").contains("huey"));
        analyze("security --offline=true --threshold=20");
    }
}

#[test]
fn every_shipped_command_line_is_valid_and_stops_inside_its_grace_period() {
    let world = World::new();
    for (path, grace) in [
        ("systemd/huey.service", "\nTimeoutStopSec="),
        ("systemd/huey-worker@.service", "\nTimeoutStopSec="),
        ("systemd/supervisord.conf", "stopwaitsecs="),
        ("examples/deploy/compose.yaml", "stop_grace_period: "),
        ("examples/deploy/kubernetes.yaml", "terminationGracePeriodSeconds: "),
    ] {
        let text = shipped(path).replace(['"', ',', '[', ']'], "").replace(":9100", "0");
        let number_after = |text: &str, key| -> Option<u32> {
            text.split_once(key)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
        };
        let commands: Vec<_> = text.lines().filter(|line| line.contains("--workers")).collect();
        assert!(!commands.is_empty());
        for flags in commands.iter().map(|line| &line[line.find(" --").unwrap()..]) {
            world.spawn(&mut world.command(&format!("{flags} --burst"))).succeeds();
            let timeout = number_after(flags, "--shutdown-timeout ").unwrap_or(8);
            assert!(timeout + 2 <= number_after(&text, grace).unwrap(), "{path}");
        }
    }
}

#[test]
fn systemd_hears_of_readiness_health_reloads_and_stops() {
    let world = World::new();
    let systemd = UnixDatagram::bind(world.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let hear = |word: &str| {
        eventually(word, || {
            let mut buffer = [0; 512];
            let length = systemd.recv(&mut buffer).unwrap();
            Some(String::from_utf8_lossy(&buffer[..length]).into_owned())
                .filter(|it| it.contains(word))
        })
    };
    // While its only worker is still starting, the consumer is alive but not ready.
    fs::write(world.path("hook-hangs"), "").unwrap();
    let mut command = world.program("sh", "-c");
    command
        .args(["WATCHDOG_PID=$$ WATCHDOG_USEC=600000 exec \"$0\"", APP])
        .env("TEST_VARIANT", "hooks");
    let mut consumer = world.spawn(command.env("NOTIFY_SOCKET", world.path("notify")));
    assert!((0..4).all(|_| !hear("=").contains("READY")));
    world.open("hook");
    hear("READY=1");
    hear("WATCHDOG=1");
    world.enqueue(hold::task("gate".into()));
    hear("STATUS=1 running, 0 finished");

    consumer.signal(Signal::HUP);
    assert!(hear("RELOADING=1").contains("MONOTONIC_USEC="));
    hear("WATCHDOG=1");
    world.open("gate");
    hear("READY=1");
    hear("WATCHDOG=1");
    consumer.signal(Signal::TERM);
    hear("STOPPING=1");
    consumer.succeeds();
}

/// Stops supervisord and its children cleanly when dropped, even if the test fails.
struct Supervisord(huey_test_support::process::Process);

impl Drop for Supervisord {
    fn drop(&mut self) {
        self.0.signal(Signal::TERM);
        self.0.exit();
    }
}

#[test]
#[ignore = "needs supervisord; scripts/test runs it"]
fn supervisord_starts_revives_restarts_and_stops_consumers() {
    let world = World::new();
    let here = world.directory.path().display().to_string();
    let programs = installed("systemd/supervisord.conf")
        .replace("/var/lib/my-app", &here)
        .replace("user=my-app", "");
    let own = format!(
        "[supervisord]\nnodaemon=true\nchildlogdir={here}\n\
         [unix_http_server]\nfile={here}/socket\n\
         [supervisorctl]\nserverurl=unix://{here}/socket\n\
         [rpcinterface:supervisor]\n\
         supervisor.rpcinterface_factory=supervisor.rpcinterface:make_main_rpcinterface\n"
    );
    fs::write(world.path("conf"), own + &programs).unwrap();
    let _supervisord = Supervisord(world.spawn(&mut world.program("supervisord", "-c conf")));
    let control = |words: &str| {
        let output = world.program("supervisorctl", &format!("-c conf {words}")).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    };
    let all_running = || {
        eventually("three consumers", || {
            Some(control("status")).filter(|it| it.matches("RUNNING").count() == 3)
        })
    };
    all_running();

    let handle = world.enqueue(hold::task("gate".into()));
    let crashed = world.await_notes("start", 1)[0].pid;
    send(crashed, Signal::KILL);
    world.await_notes("start", 2);
    world.open("gate");
    let second = result(&handle);
    assert!(!all_running().contains(&format!("pid {crashed},")));

    assert_eq!(control("restart my-app:*").matches("started").count(), 3);
    assert!(!is_alive(second));
    assert_eq!(result(&world.enqueue(add::task(1, 2))), 3);
    assert_eq!(control("stop my-app:*").matches("stopped").count(), 3);
    let leases = world.huey.client().storage().scan("lease/", "", 9).unwrap();
    assert!(leases.iter().all(|(lease, _)| lease.contains(&format!(":{crashed}:"))), "{leases:?}");
}
