//! Enqueueing, and reading outcomes, through the library.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use huey::{Call, Error, FailureKind, Options, task};
use huey_consumer::Consumer;
use huey_test_support::{PATIENCE, until};
use huey_tests::app::{add, echo, fail, note, panics};
use serde_json::json;

use crate::world::{HOUR, World, failure, result};

on_storages!(all:
    a_result_can_be_polled_awaited_and_taken,
    a_failure_comes_back_with_its_chain_and_the_worker_goes_on,
    nothing_starts_before_its_time,
    a_record_is_kept_for_as_long_as_asked,
    a_consumer_is_woken_without_polling,
    the_library_works_inside_a_tokio_runtime,
);

fn a_result_can_be_polled_awaited_and_taken(world: &World) {
    let sum = world.enqueue(add::task(1, 2));
    assert_eq!((sum.poll().unwrap(), sum.take().unwrap()), (None, None));
    assert!(matches!(sum.wait(Duration::from_millis(20)), Err(Error::Timeout { .. })));

    let _consumer = world.in_process(2);
    assert_eq!(sum.wait(Duration::MAX).unwrap(), 3);
    assert_eq!(world.huey.handle::<u8>(sum.id().as_str()).poll().unwrap(), Some(3));
    let wrong_type = world.huey.handle::<String>(sum.id()).take().unwrap_err();
    assert!(wrong_type.to_string().contains("is no alloc::string::String"), "{wrong_type}");
    assert_eq!(sum.take().unwrap(), Some(3));
    assert!(matches!(sum.poll(), Err(Error::NotFound(_))));
    assert!(matches!(world.huey.handle::<()>("no\0such").wait(PATIENCE), Err(Error::NotFound(_))));

    result(&world.enqueue(note::task("unit".into())));
    let odd = json!({"text": "\u{0}é\"", "float": 0.1 + 0.2, "large": "x".repeat(3 << 20)});
    assert_eq!(result(&world.enqueue(echo::task(odd.clone()))), odd);
    let sums = world.huey.enqueue_all((0..50).map(|n| add::task(n, n))).unwrap();
    assert!(sums.iter().map(result).eq((0..50).map(|n| 2 * n)));
}

fn a_failure_comes_back_with_its_chain_and_the_worker_goes_on(world: &World) {
    let _consumer = world.in_process(1);
    let panic = failure(&world.enqueue(panics::task()));
    assert_eq!(
        (panic.kind(), panic.to_string()),
        (FailureKind::Panic, "panicked: out of cheese".into())
    );

    let handle = world.enqueue(fail::task(0));
    assert!(failure(&handle).chain().eq(["report failed", "cannot save", "disk on fire"]));
    let error = handle.poll().unwrap_err();
    assert_eq!(format!("{error:#}"), "report failed: cannot save: disk on fire");
    assert_eq!(error.source().unwrap().to_string(), "cannot save");
    assert_eq!(result(&world.enqueue(fail::task(3).retries(5))), 3);
    assert_eq!(world.counts(), [0, 0, 0, 1, 2]);
}

fn nothing_starts_before_its_time(world: &World) {
    let _consumer = world.in_process(2);
    let (now, wait) = (SystemTime::now(), Duration::from_millis(400));
    let delayed = world.enqueue(note::task("delay".into()).delay(wait));
    let timed = world.enqueue(note::task("eta".into()).eta(now + wait));
    world.enqueue(note::task("never".into()).delay(Duration::MAX));
    result(&world.enqueue(add::task(1, 1).eta(UNIX_EPOCH - wait)));
    [delayed, timed].iter().for_each(result);
    assert!(world.ledger().iter().all(|note| UNIX_EPOCH + note.at >= now + wait));
    assert_eq!(world.counts(), [0, 1, 0, 3, 0]);
}

fn a_record_is_kept_for_as_long_as_asked(world: &World) {
    let _consumer = world.in_process(1);
    let unkept = world.enqueue(add::task(1, 1).keep(Duration::ZERO));
    let lasting = world.enqueue(add::task(1, 1).keep(HOUR));
    let enqueued = Instant::now();
    let brief = world.enqueue(add::task(1, 1).keep(Duration::from_millis(300)));
    let failed = world.enqueue(fail::task(0).keep(Duration::ZERO));
    assert!(matches!(unkept.wait(PATIENCE), Err(Error::NotFound(_))));
    until("the result to expire", || matches!(brief.poll(), Err(Error::NotFound(_))));
    // The margin allows for a storage that rounds its times.
    assert!(enqueued.elapsed() >= Duration::from_millis(290), "it expired early");
    assert_eq!(lasting.poll().unwrap(), Some(2));
    failure(&failed);
    assert_eq!(world.counts(), [0, 0, 0, 3, 1]);
}

/// The consumer process polls once an hour, so only a wake-up can start a task. A consumer on
/// `memory://` must be in this process, where the polling interval cannot be set.
fn a_consumer_is_woken_without_polling(world: &World) {
    let in_memory = world.url == "memory://";
    let _here = in_memory.then(|| world.in_process(1));
    let _there = (!in_memory).then(|| world.consumer("-d 1h -m 1h"));
    for n in 0..5 {
        assert_eq!(result(&world.enqueue(add::task(n, 1))), n + 1);
    }
    assert_eq!(result(&world.enqueue(add::task(1, 1).delay(Duration::from_millis(200)))), 2);
    assert_eq!(result(&world.enqueue(add::task(2, 2).queue("never seen before"))), 4);
}

fn the_library_works_inside_a_tokio_runtime(world: &World) {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
        let huey = world.builder().build().unwrap();
        let consumer = Consumer::new(&huey).spawn().unwrap();
        assert_eq!(result(&huey.enqueue(echo::task(json!(1))).unwrap()), 1);
        consumer.stop().unwrap();
    });
}

#[test]
fn a_handle_is_found_by_id_in_another_process() {
    let world = World::new();
    let id = world.spawn(&mut world.command("enqueue hold [\"gate\"]")).succeeds();
    let consumer = world.consumer("");
    let handle = world.huey.handle::<u32>(id.trim());
    world.await_notes("start gate", 1);
    assert_eq!(handle.poll().unwrap(), None);
    world.open("gate");
    assert_eq!(result(&handle), consumer.pid());
}

#[task]
fn anything(floats: Vec<Option<f64>>, nested: Option<Option<u8>>, pairs: BTreeMap<(u8, u8), u8>) {
    let _ = (floats, nested, pairs);
}

#[task]
fn divide(a: f64, b: f64) -> f64 {
    a / b
}

#[test]
fn what_cannot_be_stored_is_refused_and_never_changed() {
    let world = World::on("memory");
    let refused = |call: Call<()>, why: &str| {
        let error = world.huey.enqueue(call).unwrap_err();
        assert!(matches!(&error, Error::Invalid(text) if text.contains(why)), "{error}");
    };
    refused(anything::task(vec![Some(f64::NAN)], None, [].into()), "JSON has no NaN");
    refused(anything::task(vec![], Some(None), [].into()), "cannot tell `Some` of a null");
    refused(anything::task(vec![], None, [((1, 2), 3)].into()), "key must be a string");
    refused(
        Call::named("deep", (0..200).fold(json!(1), |inner, _| json!([inner]))),
        "nested more than",
    );
    refused(note::task("x".repeat(16 << 20)), "the limit is 16777216");
    refused(note::task("".into()).queue("a,b"), "no comma");
    refused(note::task("".into()).retry_backoff(f64::NAN), "must be 1 or more");
    refused(Call::named("", ()), "1 to 200 bytes");
    refused(Call::named("elsewhere", 5), "an array by position or an object by name");
    refused(Call::named(add::DEF.name(), (1, "2")), "add(a, b): b: invalid type: string");
    refused(Call::named(add::DEF.name(), json!({"a": 1, "c": 2})), "there is no parameter \"c\"");
    assert_eq!(world.counts(), [0; 5]);

    let huey = world.builder().tasks([divide::DEF]).build().unwrap();
    let _consumer = Consumer::new(&huey).spawn().unwrap();
    let infinite = failure(&huey.enqueue(divide::task(1.0, 0.0)).unwrap());
    assert_eq!(infinite.to_string(), "the result cannot be stored: JSON has no inf");
}

#[test]
fn enqueue_all_says_what_went_in() {
    let world = World::on("memory");
    let calls = (0..5000).map(|n| divide::task(1.0, if n == 2500 { f64::NAN } else { 1.0 }));
    let Err(Error::Partial { enqueued, cause, .. }) = world.huey.enqueue_all(calls) else {
        panic!("expected a partial enqueue");
    };
    assert!(matches!(*cause, Error::Invalid(_)));
    assert_eq!((enqueued.len(), world.counts()[0]), (2500, 2500));
}

#[task(retries = 1, queue = "own", priority = 5)]
fn opinionated(ctx: &huey::Context) -> Result<(), String> {
    Err(format!("attempt {}", ctx.attempt()))
}

#[test]
fn a_calls_options_win_over_the_tasks_and_those_over_the_defaults() {
    let world = World::on("memory");
    let defaults = Options::new().retries(2).queue("usual");
    let huey =
        world.builder().tasks([opinionated::DEF, fail::DEF]).defaults(defaults).build().unwrap();
    let by_default = huey.enqueue(fail::task(3)).unwrap();
    let by_task = huey.enqueue(opinionated::task()).unwrap();
    let by_call = huey.enqueue(opinionated::task().retries(3).queue("chosen")).unwrap();
    assert!(huey.stats().unwrap().queues.keys().eq(["chosen", "own", "usual"]));

    let _consumer = Consumer::new(&huey).spawn().unwrap();
    assert_eq!(result(&by_default), 3);
    assert_eq!([by_task, by_call].map(|it| failure(&it).to_string()), ["attempt 2", "attempt 4"]);
}

#[test]
fn an_unreachable_server_is_one_clear_error() {
    let port = huey_test_support::servers::free_port();
    for scheme in ["redis", "postgres"] {
        let (world, started) =
            (World::on(&format!("{scheme}://ann:s3cret@127.0.0.1:{port}")), Instant::now());
        let error =
            format!("{} {:?}", world.huey.enqueue(add::task(1, 2)).unwrap_err(), world.huey);
        assert!(error.starts_with(&format!("{scheme}://ann:***@127.0.0.1:{port}: ")), "{error}");
        assert!(error.contains("refused") && !error.contains("s3cret"), "{error}");
        assert!(started.elapsed() < PATIENCE);
    }
}
