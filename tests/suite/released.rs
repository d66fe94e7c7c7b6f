//! Today's build beside a build of the last release, on one storage. `scripts/build-released`
//! builds the release.

use std::path::Path;

use huey::chord;
use huey::internal::Core;
use huey_test_support::PATIENCE;
use huey_test_support::servers::Server;
use huey_tests::app::{add, fail, hold};
use huey_tests::flow::{latest, reindex};
use huey_tests::steps::{double, sum};
use postgres::{Client, NoTls};

use crate::release::program;
use crate::world::{APP, World, result};

macro_rules! beside_the_release {
    ($($storage:ident)*) => {$(
        #[test]
        #[ignore = "needs a build of the release; scripts/test makes it"]
        fn $storage() {
            super::both_builds_share_the_work(&crate::world::World::on(stringify!($storage)));
        }
    )*};
}

mod both_builds_share_the_work {
    beside_the_release!(file sqlite redis postgres_format_1);
}

fn both_builds_share_the_work(world: &World) {
    // Each build runs what the other has enqueued, and reads the other's records.
    let id = world.released("enqueue add [1,2]").succeeds();
    world.run("--burst");
    assert_eq!(result(&world.huey.handle::<i64>(id.trim())), 3);
    assert!(world.released(&format!("show {id}")).succeeds().contains("completed"));
    let debounced = world.huey.enqueue_all(latest::map([(1, 1), (1, 2)])).unwrap();
    let step = || double::task(5).unique(true);
    let duplicates = world.enqueue(chord([step(), step(), step()]).then(sum::piped()));
    world.open("version-2");
    world.released("--burst -w 2").succeeds();
    assert_eq!((result(&debounced[0]), result(&duplicates)), ((1, 2), 30));

    let mut consumers = [world.released("-w 1").ready(), world.consumer("-w 1")];
    let held = world.huey.enqueue_all(hold::map(["a".to_owned(), "a".to_owned()])).unwrap();
    world.await_notes("start a", 2);
    world.open("a");
    assert_ne!(result(&held[0]), result(&held[1]));

    world.enqueue_numbers(2000);
    let member = |n| add::task(n, 0).then(double::piped().concurrency(2));
    let total = world.enqueue(chord((1..=100).map(member)).then(sum::piped()));
    let same = (0..100).map(|n| add::task(n, n).then(reindex::task(7, None)));
    let same = world.huey.enqueue_all(same).unwrap();
    assert_eq!(result(&world.enqueue(fail::task(3).retries(2))), 3);
    assert_eq!((result(&total), same.wait(PATIENCE).unwrap()), (10_100, vec![7; 100]));
    world.await_tidy();
    assert_eq!(world.runs_of_numbers(2000), [1; 2000]);
    consumers.iter_mut().for_each(|consumer| _ = consumer.stop());

    // The counts that today's build stores have followed what the release did.
    world.released("enqueue add [1,2]").succeeds();
    assert_eq!(world.counts()[..3], [1, 0, 0]);
}

#[test]
#[ignore = "needs PostgreSQL and a build of the release; scripts/test runs it"]
fn a_database_of_the_release_gets_the_new_functions_while_the_release_uses_it() {
    let server = Server::postgres();
    let mut admin = Client::connect(&server.url, NoTls).unwrap();
    let mut revision = |schema: &str| {
        let sql = format!("SELECT obj_description('{schema}.commit'::regproc, 'pg_proc')");
        admin.query_one(&sql, &[]).unwrap().get::<_, Option<String>>(0)
    };
    let url = format!("{}?schema=old", server.url);
    let world = World::on(&format!("{url}&ddl=off"));
    let with_ddl =
        |program: &Path, words| world.spawn(world.program(program, words).env("TEST_URL", &url));
    let mut old = with_ddl(&program(), "-w 2").ready();

    // Without DDL, today's build works with what is there, and says what to do.
    assert_eq!(result(&world.enqueue(add::task(1, 2))), 3);
    world.run("--burst");
    world.refuses("doctor", "run `consumer APP migrate`");
    assert_eq!(revision("old"), None);

    world.works_through(&world.huey, 300, || _ = with_ddl(APP.as_ref(), "stats").succeeds());
    assert!(revision("old").is_some_and(|it| it.starts_with("revision ")));
    assert_eq!(world.huey.client().storage().warnings(), [""; 0]);
    assert!(!old.stop().contains("ERROR"));
    assert!(with_ddl(&program(), "migrate").succeeds().ends_with("is at format 1\n"));
    assert!(revision("old").is_some());
}
