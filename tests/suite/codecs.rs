//! Codecs: a consumer reads arguments and results whichever codec wrote them.

use std::collections::HashMap;
use std::time::Duration;

use huey::{Call, Entry, Error, Rule, chord, task};
use huey_tests::app::add;
use huey_tests::coded::{compact, count, grid, mirrored, packed};
use huey_tests::loads::{Trap, returns_trap, takes_trap};
use huey_tests::steps::{sum, unless_open};

use crate::world::{HOUR, World, failure, result};

/// The task `compact` as it was before a deploy: with another codec, and one more parameter.
#[task(name = "compact", codec = huey::MessagePack)]
fn earlier(b: i64, a: i64, gone: String) -> i64 {
    a + b + gone.len() as i64
}

#[task(name = "compact", codec = huey::Bincode)]
fn wider(gone: String, a: i64, b: i64) -> i64 {
    a + b + gone.len() as i64
}

#[test]
fn a_consumer_reads_a_mix_and_passes_results_between_codecs() {
    let world = World::new();
    let each =
        || [add::task(1, 10), packed::task(2, 10), compact::task(3, 10), mirrored::task(4, 10)];
    let singles = each().map(|call| world.enqueue(call));
    let changed = [
        earlier::task(1, 2, "x".into()),
        wider::task("x".into(), 1, 2),
        Call::named("compact", (1, 2)),
    ]
    .map(|call| world.enqueue(call));
    let steps = packed::task(1, 2)
        .then(compact::piped(10))
        .then(add::piped(100))
        .then(mirrored::piped(1000));
    let (pipeline, total) = (world.enqueue(steps), world.enqueue(chord(each()).then(sum::piped())));
    let members = each().into_iter().chain([unless_open::task(7, "shut".into())]);
    let settled = world.enqueue(chord(members).then_results(count::piped(1)));
    let empty = world.enqueue(chord(Vec::<Call<i64>>::new()).then_results(count::piped(5)));
    world.run("--burst -k process");

    assert_eq!(singles.each_ref().map(result), [11, 12, 13, 14]);
    assert_eq!(changed.each_ref().map(result), [3; 3]);
    assert_eq!([pipeline, total, settled, empty].each_ref().map(result), [1113, 50, 51, 5]);
    for (n, record) in (1..).zip(singles.map(|handle| handle.record().unwrap())) {
        assert_eq!(record.arguments.unwrap().get(), format!(r#"{{"a":{n},"b":10}}"#));
        assert_eq!(record.result.unwrap().get(), (n + 10).to_string());
    }
}

#[test]
fn what_json_cannot_hold_is_carried_and_compared() {
    let world = World::new();
    let call = |value| grid::task([((1, 2), value)].into());
    let [first, second, other] =
        [f64::NAN, f64::NAN, f64::INFINITY].map(|it| world.enqueue(call(it)));
    assert_eq!((second.id(), other.is_duplicate()), (first.id(), false));
    world.run("--burst");
    assert!(result(&first)[0].is_nan());

    let error =
        world.huey.schedule().save(Entry::new("grid", call(1.0), Rule::every(HOUR))).unwrap_err();
    assert!(error.to_string().contains("cannot be written as JSON"), "{error}");
}

#[test]
fn keys_the_schedule_and_the_command_line_do_not_depend_on_the_codec() {
    let world = World::new();
    let first = world.enqueue(compact::task(1, 2).unique(true));
    assert_eq!(world.enqueue(Call::<i64>::named("compact", (1, 2)).unique(true)).id(), first.id());
    world.huey.schedule().save(Entry::new("sum", compact::task(3, 4), Rule::every(HOUR))).unwrap();
    assert!(world.run("schedule list --json").contains(r#""args":{"a":3,"b":4}"#));

    let _consumer = world.consumer("");
    assert_eq!(world.run("enqueue compact [20,22] --wait 60"), "42\n");
    let wrong = world.huey.handle::<String>(first.id()).wait(HOUR);
    assert!(
        matches!(wrong, Err(Error::Invalid(why)) if why.contains("is no alloc::string::String"))
    );
}

#[test]
fn a_panic_while_decoding_fails_only_its_own_task() {
    for kind in ["thread", "process", "async"] {
        let world = World::new();
        let calls = [
            takes_trap::task(Trap(1)),
            takes_trap::task(Trap(2)).limit_by("trap"),
            takes_trap::task(Trap(3)).unique(true),
        ];
        let trapped = world.huey.enqueue_all(calls).unwrap();
        let step = world.enqueue(add::task(1, 1).then(takes_trap::task(Trap(4)).unique(true)));
        let returned = world.enqueue(returns_trap::task());
        let mut consumer = world.variant("after-task", &format!("-k {kind}"));
        for handle in trapped.iter().chain([&step]) {
            assert_eq!(failure(handle).to_string(), "panicked: a bad Deserialize");
        }
        world.await_counts([0, 0, 0, 2, 4]);
        assert_eq!(world.notes("after true").len(), 2);
        world.prints(&format!("show {}", returned.id()), &["completed"]);
        consumer.stop();
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
#[serde(tag = "t")]
enum Tagged {
    Names { by_number: HashMap<u32, String> },
    Large { number: u128 },
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Flattened {
    #[serde(flatten)]
    by_number: HashMap<u32, String>,
}

#[task]
fn takes_tagged(_first: i64, _tagged: Option<Tagged>, _flattened: Option<Flattened>) {}

#[test]
fn arguments_that_the_task_could_not_read_are_refused_at_enqueue() {
    let world = World::on("memory");
    let by_number = || HashMap::from([(1, "one".into())]);
    for call in [
        takes_tagged::task(0, Some(Tagged::Names { by_number: by_number() }), None),
        takes_tagged::task(0, Some(Tagged::Large { number: u128::MAX }), None),
        add::task(1, 2).then(takes_tagged::piped(None, Some(Flattened { by_number: by_number() }))),
    ] {
        let error = world.huey.enqueue(call).unwrap_err().to_string();
        assert!(
            error.contains("takes_tagged cannot be stored: the task could not read"),
            "{error}"
        );
    }
    assert_eq!(world.counts(), [0; 5]);
    world.enqueue(takes_tagged::task(0, Some(Tagged::Names { by_number: HashMap::new() }), None));
}

#[test]
fn a_wait_for_a_task_that_is_set_aside_says_so() {
    let world = World::new();
    let handle = world.enqueue(Call::<()>::named("unknown", ()));
    let timeout = || handle.wait(Duration::from_millis(1)).unwrap_err().to_string();
    assert!(timeout().ends_with("is a consumer running?"));
    world.run("--burst");
    assert!(timeout().contains("it is set aside"), "{}", timeout());
}
