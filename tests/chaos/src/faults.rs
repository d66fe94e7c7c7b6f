//! Injects faults. A seed decides their kind, time, target and length. Faults may overlap.

use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use huey_test_support::process::Process;
use rustix::process::{Pid, Signal, kill_process};

use crate::app::LEASE;
use crate::fleet::{AUDITOR, CONSUMERS, Fleet, LONG_LIVED};
use crate::threads::join;

/// The mean time from one fault to the next.
pub const GAP: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy)]
enum Kind {
    Kill,
    Freeze,
    Stop,
    KillWorker,
    FreezeWorker,
    /// This is only chosen while the last release runs.
    KillReleased,
    // The rest need a server.
    CrashStorage,
    Cut,
    Delay,
    LoseReplies,
    RefuseWrites,
    FailOver,
}

const ANYWHERE: [Kind; 5] =
    [Kind::Kill, Kind::Freeze, Kind::Stop, Kind::KillWorker, Kind::FreezeWorker];
const ON_A_SERVER: [Kind; 6] = [
    Kind::CrashStorage,
    Kind::Cut,
    Kind::Delay,
    Kind::LoseReplies,
    Kind::RefuseWrites,
    Kind::FailOver,
];

/// Injects `count` faults, taking every kind in turn, and returns when all are over.
pub fn inflict(fleet: &Fleet, mut rng: Rng, count: usize) -> Result<()> {
    let mut kinds = ANYWHERE.to_vec();
    kinds.extend(fleet.server.iter().flat_map(|_| ON_A_SERVER));
    kinds.extend(
        fleet.released.lock().expect("no fault has panicked").first().map(|_| Kind::KillReleased),
    );
    rng.shuffle(&mut kinds);
    thread::scope(|scope| {
        let start = |&kind: &Kind| {
            sleep(GAP.mul_f64(2.0 * rng.f64()));
            let rng = rng.fork();
            scope.spawn(move || inject(fleet, kind, rng))
        };
        let faults: Vec<_> = kinds.iter().cycle().take(count).map(start).collect();
        // Every fault is joined before an error returns. Otherwise the scope could panic, which would
        // leave the round's other threads waiting for the faults to end.
        let ended = Vec::from_iter(faults.into_iter().map(join));
        ended.into_iter().collect()
    })
}

fn inject(fleet: &Fleet, kind: Kind, mut rng: Rng) -> Result<()> {
    // Most faults last long enough for a consumer to be taken for dead.
    let time = LEASE.mul_f64(0.2 + 2.3 * rng.f64());
    let (any, killable) =
        (rng.usize(..CONSUMERS.len()), rng.usize(LONG_LIVED + 1..CONSUMERS.len()));
    let with_workers = (0..CONSUMERS.len()).filter(|&at| CONSUMERS[at].contains("process"));
    let with_workers = rng.choice(Vec::from_iter(with_workers)).expect("some have processes");
    let proxy = fleet.proxies.get(rng.usize(..AUDITOR));
    let server = || fleet.server().expect("this fault is only chosen on a server");
    match (kind, proxy) {
        (Kind::Kill | Kind::Stop, ..) => {
            let mut consumer = fleet.consumer(killable)?;
            consumer.signal(if matches!(kind, Kind::Kill) { Signal::KILL } else { Signal::TERM });
            consumer.exit();
            sleep(time / 4);
            *consumer = fleet.launch(killable);
        }
        (Kind::Freeze, ..) => {
            let consumer = fleet.consumer(any)?;
            consumer.signal(Signal::STOP);
            sleep(time);
            consumer.signal(Signal::CONT);
        }
        (Kind::KillWorker, ..) => {
            let consumer = fleet.consumer(with_workers)?;
            kill_process(worker(&consumer, &mut rng), Signal::KILL)?;
            // Until the dead worker has been reaped, the next fault could choose it again.
            sleep(GAP);
        }
        (Kind::FreezeWorker, ..) => {
            let consumer = fleet.consumer(with_workers)?;
            let worker = worker(&consumer, &mut rng);
            kill_process(worker, Signal::STOP)?;
            sleep(time);
            kill_process(worker, Signal::CONT)?;
        }
        (Kind::KillReleased, _) => {
            let mut released = fleet.released.lock().expect("no fault has panicked");
            if let Some(number) = rng.choice(0..released.len()) {
                released[number].kill();
                released[number] = fleet.launch_released(number);
            }
        }
        (Kind::CrashStorage, _) => {
            let server = server();
            server.process().crash();
            sleep(time / 2);
            server.process().restart();
        }
        (Kind::RefuseWrites, _) => {
            let server = server();
            server.refuse_writes(true);
            sleep(time / 2);
            server.refuse_writes(false);
        }
        (Kind::FailOver, _) => {
            let mut server = server();
            let _old = server.fail_over();
            // As with a managed service's address, only new connections go to the new primary.
            for proxy in &fleet.proxies {
                proxy.faults.target.store(server.process().port, SeqCst);
            }
            drop(server);
            sleep(time);
        }
        (Kind::Cut, Some(proxy)) => {
            proxy.faults.is_down.store(true, SeqCst);
            proxy.cut();
            sleep(time);
            proxy.faults.is_down.store(false, SeqCst);
        }
        (Kind::Delay, Some(proxy)) => {
            proxy.faults.is_stalled.store(true, SeqCst);
            sleep(time);
            proxy.faults.is_stalled.store(false, SeqCst);
        }
        (Kind::LoseReplies, Some(_)) => {
            for proxy in &fleet.proxies[..AUDITOR] {
                proxy.faults.replies_to_lose.fetch_add(rng.usize(..3), SeqCst);
            }
        }
        _ => unreachable!("{kind:?} needs a server"),
    }
    Ok(())
}

/// Picks one of a consumer's worker processes.
fn worker(consumer: &Process, rng: &mut Rng) -> Pid {
    huey_test_support::eventually("a worker process", || {
        let found = Command::new("pgrep").args(["-P", &consumer.pid().to_string()]).output();
        let found = String::from_utf8(found.expect("pgrep is installed").stdout).ok()?;
        Pid::from_raw(rng.choice(Vec::from_iter(found.lines()))?.parse().ok()?)
    })
}
