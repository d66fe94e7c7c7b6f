//! The decisions about a claimed task, without a storage or a thread.

use std::time::Duration;

use huey_storage::{Op, Place, State, Stored, Task, Time, Token, Txn};

use crate::flow::notices::Subject;
use crate::format::envelope::Sealer;
use crate::format::gate::Dependent;
use crate::format::header::Header;
use crate::format::strikes::Strikes;
use crate::format::subqueue::Subqueue;
use crate::format::{message, strikes};
use crate::lifecycle::completion::Completion;
use crate::lifecycle::effects::Effects;
use crate::lifecycle::facts::Facts;
use crate::lifecycle::job::WaitingPlace;
use crate::lifecycle::{complete, open, requeue, unroutable};
use crate::task::config::Config;
use crate::task::registry::{Registry, Signature};
use crate::types::control::{RunError, RunResult};
use crate::types::event::EventKind;
use crate::types::failure::{Failure, FailureKind};
use crate::types::options::Options;
use crate::types::policies::Delivery;

const NOW: i64 = 1_000_000_000;
const HOUR: Duration = Duration::from_secs(3600);

static SEND: Signature = Signature {
    name: "send",
    aliases: &[],
    source: "",
    parameters: &[],
    types: "",
    is_batch: false,
    batch_by: None,
    options: Options::new,
    check: |_| Ok(()),
    arguments_json: |json| Ok(json.into()),
    result_json: |json| Ok(json.into()),
};

fn config() -> Config {
    let mut config = Config { registry: Registry::new(vec![&SEND]), ..Config::default() };
    config.listeners.events.push(Box::new(|_| {}));
    config
}

fn facts(config: &Config) -> Facts<'_> {
    let (started, now) = (Some(Time::from(NOW - 1)), Time::from(NOW));
    Facts { config, has_result_storage: false, consumer: "test", build: || 1, started, now }
}

fn claimed(name: &str, header: &Header) -> Stored {
    let task =
        Task { id: "id".into(), name: name.into(), queue: "default".into(), ..Task::default() };
    Stored {
        task: message::seal(&Sealer::default(), &task, header, b"{}"),
        state: State::Claimed,
        place: "lease/test".into(),
        arrival: 1,
        due: Time::ZERO,
        token: Token::fresh(),
        strikes: 0,
    }
}

fn with_options(options: Options) -> Stored {
    claimed("send", &Header { options: options.into(), ..Header::default() })
}

fn after(stored: Stored, result: RunResult) -> Completion {
    let config = config();
    let job = open::open(facts(&config), stored).unwrap();
    complete::complete(facts(&config), &job, Effects::default(), result)
}

fn error() -> Failure {
    Failure::new(FailureKind::Error, "no route")
}

/// The keys that a completion writes or counts.
fn written(completion: &Completion) -> Vec<&str> {
    let keys = completion.txn.ops().iter().filter_map(|op| match op {
        Op::Put { key, .. } | Op::Add { key, .. } => Some(key.as_str()),
        _ => None,
    });
    keys.collect()
}

/// The header with which a completion stores its task again, and where.
fn stored_again(completion: &Completion) -> (Header, &Place) {
    let pushed = completion.txn.ops().iter().find_map(|op| match op {
        Op::Push { task, place, .. } => {
            Some((message::open(&Sealer::default(), task).unwrap().0, place))
        }
        _ => None,
    });
    pushed.unwrap()
}

/// The queue and the strikes with which a transaction hands its task back.
fn handed_back(txn: &Txn) -> (&str, Strikes) {
    match &txn.ops()[0] {
        Op::Requeue { queue, strikes, .. } => (queue, (*strikes).into()),
        other => panic!("{other:?}"),
    }
}

fn events(completion: &Completion) -> Vec<EventKind> {
    let events = completion.extras.iter().flat_map(|extras| &extras.notifications.events);
    events.map(|event| event.kind).collect()
}

#[test]
fn a_result_finishes_the_task_under_its_claim_s_token() {
    let stored = with_options(Options::new());
    let completion = after(stored.clone(), Ok(b"3".into()));
    assert_eq!((completion.id(), completion.token()), ("id", Some(stored.token)));
    assert_eq!(written(&completion), ["count/completed", "done/id"]);
    assert_eq!(events(&completion), [EventKind::Complete]);

    let unkept = after(with_options(Options::new().keep(Duration::ZERO)), Ok(b"3".into()));
    assert_eq!(written(&unkept), ["count/completed"]);
}

#[test]
fn a_failure_is_retried_with_backoff_until_no_retry_is_left() {
    let options = Options::new().retries(2).retry_delay(HOUR).retry_backoff(3.0);
    let mut header = Header { options: options.into(), ..Header::default() };
    for (retried, wait) in [(1, HOUR), (2, 3 * HOUR)] {
        let completion = after(claimed("send", &header), Err(RunError::Failed(error())));
        assert_eq!(
            events(&completion),
            [EventKind::Error, EventKind::Retrying, EventKind::Scheduled]
        );
        let (next, place) = stored_again(&completion);
        assert_eq!(
            (next.retried, next.attempts.len(), place),
            (retried, retried as usize, &Place::After(wait))
        );
        header = next;
    }
    let last = after(claimed("send", &header), Err(RunError::Failed(error())));
    assert_eq!(written(&last), ["count/failed", "failed/id"]);
}

#[test]
fn a_final_error_ignores_the_retries_and_a_requested_retry_spends_none() {
    let failed = after(with_options(Options::new().retries(5)), Err(RunError::Final(error())));
    assert_eq!(written(&failed), ["count/failed", "failed/id"]);

    let again = after(with_options(Options::new()), Err(RunError::Retry(Place::Now, error())));
    assert_eq!((stored_again(&again).0.retried, events(&again)), (0, vec![EventKind::Retrying]));
}

#[test]
fn a_task_goes_back_after_two_crashes_and_fails_at_the_third() {
    let mut stored = with_options(Options::new());
    let crash = |stored: &Stored| after(stored.clone(), Err(RunError::Crashed("killed".into())));
    for crashes in [1, 2] {
        let (_, strikes) = handed_back(&crash(&stored).txn);
        assert_eq!(strikes, Strikes { deaths: 0, crashes });
        stored.strikes = strikes.into();
    }
    assert_eq!(written(&crash(&stored)), ["count/failed", "failed/id"]);

    let once = with_options(Options::new().delivery(Delivery::AtMostOnce));
    assert_eq!(written(&crash(&once)), ["count/failed", "failed/id"]);
}

#[test]
fn a_consumer_s_death_counts_as_a_crash_only_for_a_suspect_that_ran_alone() {
    let mut stored = with_options(Options::new());
    let strikes = |stored: &Stored, mark: Option<bool>| {
        let mark = mark.map(|is_alone| strikes::start_mark(stored, is_alone));
        let (_, Strikes { deaths, crashes }) =
            handed_back(&requeue::recover(stored, mark.as_deref(), false));
        (deaths, crashes)
    };
    assert_eq!(strikes(&stored, None), (1, 0));
    stored.strikes = Strikes { deaths: 2, crashes: 0 }.into();
    assert_eq!(
        [None, Some(false), Some(true)].map(|mark| strikes(&stored, mark)),
        [(2, 0), (3, 0), (2, 1)]
    );
}

#[test]
fn a_finished_step_passes_its_outcome_to_its_dependents_even_if_it_failed() {
    let dependents = vec![Dependent { to: "next".into(), index: 4, ..Dependent::default() }];
    let completion = after(
        claimed("send", &Header { dependents, ..Header::default() }),
        Err(RunError::TimedOut),
    );
    assert_eq!(written(&completion), ["count/failed", "failed/id", "input/next@0/4"]);
    assert!(
        completion
            .txn
            .ops()
            .iter()
            .any(|op| matches!(op, Op::Release { line, .. } if line == "gate/next@0"))
    );
}

#[test]
fn an_unknown_or_unreadable_task_is_set_aside_for_other_builds() {
    let config = config();
    let unknown = open::open(facts(&config), claimed("other", &Header::default())).err().unwrap();
    assert_eq!(Subqueue::parse(handed_back(&unknown.txn).0).set_aside_task(), Some("other"));

    let unreadable =
        after(with_options(Options::new()), Err(RunError::Unreadable("no field".into())));
    let subqueue = Subqueue::parse(handed_back(&unreadable.txn).0);
    assert!(!unroutable::is_worth_claiming(&config, "test", || 1, subqueue));
    assert!(unroutable::is_worth_claiming(&config, "test", || 2, subqueue));
}

#[test]
fn a_damaged_message_is_rejected() {
    let mut stored = with_options(Options::new());
    stored.task.body.truncate(4);
    let rejected = open::open(facts(&config()), stored).err().unwrap();
    assert_eq!(written(&rejected), ["count/rejected", "failed/id"]);
}

#[test]
fn an_at_most_once_task_that_is_handed_back_loses_its_mark_even_if_its_limit_has_changed() {
    let stored = with_options(Options::new().delivery(Delivery::AtMostOnce).concurrency(1));
    let mut job = open::open(facts(&config()), stored).unwrap();
    let if_current = Subject::Limit.if_still("limit/send", None);
    job.waiting_place =
        Some(WaitingPlace { line: "limit/send".into(), capacity: 1, if_current }.into());
    let completion = requeue::hand_back_admitted(&job);
    for txn in [completion.txn, completion.extras.unwrap().fallback.unwrap()] {
        assert!(txn.ops().iter().any(|op| matches!(op, Op::Delete { key } if key == "once/id")));
    }
}
