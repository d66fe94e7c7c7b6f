//! With a secret, only tasks and results that were signed with it are accepted.

use huey::internal::Core;
use huey::storage::{Place, Stored, Txn};
use huey::{Error, FailureKind, Huey};
use huey_tests::app::{add, note};

use crate::world::{World, failure, result};

on_storages!(shared: a_forged_or_unsigned_message_is_rejected_and_never_runs);

fn signed(world: &World, secret: &str) -> Huey {
    world.builder().secret(secret).build().unwrap()
}

fn a_forged_or_unsigned_message_is_rejected_and_never_runs(world: &World) {
    let (huey, link) = (signed(world, "right"), world.huey.client());
    let evil = || note::task("evil".into());
    let mut ids = vec![
        world.enqueue(evil()).id().to_string(),
        signed(world, "wrong").enqueue(evil()).unwrap().id().to_string(),
    ];
    let changes: [fn(&mut Stored); 6] = [
        |it| it.task.id = "another id".into(),
        |it| it.task.name = "huey_tests::app::hold".into(),
        |it| it.task.queue = "another queue".into(),
        |it| it.task.priority = 9,
        |it| it.task.body = b"\x80\x04a pickle".into(),
        |it| {
            let at = it.task.body.windows(4).position(|word| word == b"evil").unwrap();
            it.task.body[at] = b'E';
        },
    ];
    for change in changes {
        let id = huey.enqueue(evil()).unwrap().id().to_string();
        let mut stored = link.storage().find(&[&id]).unwrap().remove(0).unwrap();
        change(&mut stored);
        ids.push(stored.task.id.clone());
        assert!(
            link.apply(Txn::new().remove(&id, stored.token).push(stored.task, Place::Now)).unwrap()
        );
    }
    let good = huey.enqueue(note::task("good".into())).unwrap();

    let log = world.spawn(world.command("--burst").env("TEST_SECRET", "right")).succeeds();
    result(&good);
    for id in ids {
        assert_eq!(failure(&huey.handle::<()>(id)).kind(), FailureKind::Rejected);
    }
    assert_eq!(world.words(), ["good"]);
    assert_eq!((huey.stats().unwrap().rejected, world.counts()), (8, [0, 0, 0, 1, 0]));
    assert!(log.contains("it is not signed") && log.contains("does not match"));
}

#[test]
fn a_forged_result_is_not_believed() {
    let world = World::new();
    let (huey, link) = (signed(&world, "right"), world.huey.client());
    let [first, second] = [111, 222].map(|n| huey.enqueue(add::task(n, 0)).unwrap());
    world.spawn(world.command("--burst").env("TEST_SECRET", "right")).succeeds();
    let [first_key, second_key] = [&first, &second].map(|it| format!("done/{}", it.id()));
    let record = link.storage().get(&[&first_key]).unwrap().values.remove(0).unwrap();
    let mut changed = record.clone();
    changed[record.len() - 33] = b'9';
    assert_eq!(result(&first), 111);

    assert!(
        link.apply(Txn::new().put(first_key, changed, None).put(second_key, record, None)).unwrap()
    );
    for handle in [first, second] {
        assert!(matches!(handle.poll(), Err(Error::Untrusted(_))));
    }
}

#[test]
fn an_empty_secret_is_refused() {
    let error = World::new().builder().secret("").build().unwrap_err();
    assert_eq!(error.to_string(), "the secret is empty");
}
