//! A connection keeps the plans that it made first. Whatever the tables held then, no statement
//! may read more than a few pages for each task once they are full.

use std::ops::Range;

use std::time::Duration;

use huey::internal::Core;
use huey::storage::{
    self, Capacity, Claim, CommitId, Part, Place, State, Storage, Stored, Task, Token, Txn,
};
use huey_test_support::servers::Server;
use huey_test_support::until;
use postgres::{Client, NoTls};

use crate::world::{HOUR, World};

const FULL: usize = 6000;
const TABLES: [&str; 8] = ["message", "run", "claim", "tally", "entry", "bucket", "permit", "line"];
/// Scanning any table or index of a full schema takes more pages than this.
const MAX_PAGES: i64 = 150;

/// Names are long, so that scanning an index reads about as many pages as scanning a table.
fn name(kind: &str, n: usize) -> String {
    format!("{kind}{n:0>250}")
}

fn task(id: String, queue: &str) -> Task {
    Task { id, name: "t".into(), queue: queue.into(), ..Task::default() }
}

fn commit(storage: &dyn Storage, txns: impl IntoIterator<Item = Txn>) {
    for txns in txns.into_iter().collect::<Vec<_>>().chunks(1000) {
        storage.commit(CommitId::fresh(), txns).unwrap();
    }
}

/// Adds tasks in every state, keys, permits and lines, none of which the workload touches.
fn fill(storage: &dyn Storage, from: usize, to: usize) {
    let rows = |n| {
        let line = name("full", n);
        Txn::new()
            .push(task(name("ready", n), "backlog"), Place::Now)
            .push(task(name("later", n), "backlog"), Place::After(HOUR))
            .take(&line, name("holder", n), Some(HOUR))
            .push(task(name("parked", n), "backlog"), Place::Line(line, Capacity::Limit(1)))
            .put(name("stored", n), "", Some(HOUR))
    };
    commit(storage, (from..to).map(rows).chain([Txn::new().put("filler", "", None)]));
    // These claims also check each new line once, so that the workload's claims do not have to.
    for _ in (from..to).step_by(Claim::MAX) {
        let queues = &[("backlog", 300)];
        let claim =
            Claim { lease: "filler", token: Token::fresh(), queues, max: 300, max_bytes: 1 << 20 };
        storage.claim(&claim).unwrap();
    }
    finish_into_buckets(storage, from / 2..to / 2, "filler");
}

/// Finishes four tasks for each of these milliseconds, so that their records go into buckets. Returns
/// the key of one.
fn finish_into_buckets(storage: &dyn Storage, milliseconds: Range<usize>, lease: &str) -> String {
    let run = Token::fresh().bits() as u32;
    let id = |n: usize| format!("{run:08x}-{:04x}-7000-8000-{n:012x}", n / 4);
    let ids = Vec::from_iter((4 * milliseconds.start..4 * milliseconds.end).map(id));
    for ids in ids.chunks(Claim::MAX) {
        commit(storage, ids.iter().map(|id| Txn::new().push(task(id.clone(), "own"), Place::Now)));
        let (token, queues) = (Token::fresh(), &[("own", Claim::MAX)]);
        storage
            .claim(&Claim { lease, token, queues, max: Claim::MAX, max_bytes: 1 << 20 })
            .unwrap();
        let finish = |id: &String| {
            Txn::new().remove(id, token).put(format!("{}/{id}", name("kept", 0)), "", Some(HOUR))
        };
        commit(storage, ids.iter().map(finish));
    }
    format!("{}/{}", name("kept", 0), id(4 * milliseconds.start))
}

/// Makes every kind of call, and uses every kind of guard and operation, on a few tasks.
fn workload(storage: &dyn Storage) {
    let ids: Vec<_> = (0..4).map(|n| name("own", n)).collect();
    let claim = || {
        let queues = &[("own", 9)];
        let claim =
            Claim { lease: "lease", token: Token::fresh(), queues, max: 9, max_bytes: 1 << 20 };
        storage.claim(&claim).unwrap().tasks
    };
    let push = |id: &String, place| Txn::new().push(task(id.clone(), "own"), place);
    commit(storage, [push(&ids[0], Place::Now)]);
    commit(
        storage,
        [
            Txn::new().put("lease", "", Some(HOUR)).put("brief", "", Some(Duration::ZERO)),
            Txn::new().take("brief", "someone", Some(Duration::ZERO)),
            push(&ids[1], Place::After(Duration::from_micros(1)))
                .if_key("unique", None)
                .put("unique", "", None),
            push(&ids[2], Place::Line("limit".into(), Capacity::Limit(2))),
            push(&ids[3], Place::Line("gate".into(), Capacity::Gate)).take("gate", "step", None),
        ],
    );
    let names: Vec<_> = ids.iter().map(String::as_str).collect();
    storage.find(&names).unwrap();
    storage.get(&["unique", "lease", "absent"]).unwrap();
    storage.scan("stored", "", 3).unwrap();
    storage.scan_back("stored", "storee", 3).unwrap();
    storage.holders("gate").unwrap();
    for (state, place) in [
        (State::Ready, "backlog"),
        (State::Scheduled, ""),
        (State::Parked, "gate"),
        (State::Claimed, "lease"),
    ] {
        storage.list(state, place, None, 3).unwrap();
    }
    storage.export(Part::Keys { prefix: "stored", after: "", limit: 3 }).unwrap();
    storage.export(Part::Permits { after: ("", ""), limit: 3 }).unwrap();
    storage.export(Part::Lines(&["gate", "limit"])).unwrap();

    commit(storage, [Txn::new().release("gate", "step").resize("limit", Capacity::Limit(3))]);
    let claimed = claim();
    assert_eq!(claimed.len(), ids.len());
    commit(
        storage,
        claimed.iter().map(|it| {
            let (id, token) = (&it.task.id, it.token);
            Txn::new().if_room("room", id, 9).take("room", id, None).rewrite(id, token, vec![1])
        }),
    );
    commit(
        storage,
        claimed.iter().map(|it| Txn::new().requeue(&it.task.id, it.token, "own", Place::Now, 1)),
    );
    commit(
        storage,
        claim().iter().map(|it| {
            let record = Txn::new().put(format!("done/{}", it.task.id), "", Some(HOUR));
            record.remove(&it.task.id, it.token).add("count", 1, None).delete("unique")
        }),
    );

    // This is the usual commit of a consumer, which has a function of its own.
    commit(storage, [push(&name("usual", 0), Place::Now)]);
    let finish = |it: &Stored| {
        let record = format!("{}/{}", it.token.bits(), it.task.id);
        Txn::new().remove(&it.task.id, it.token).put(record, "", Some(HOUR)).add("count", 1, None)
    };
    commit(storage, claim().iter().map(finish));
    let record = finish_into_buckets(storage, 0..2, "lease");
    storage.get(&[&record]).unwrap();
    storage.scan(&name("kept", 0), &record, 3).unwrap();
    storage.scan_back("", &record, 3).unwrap();
    commit(storage, [Txn::new().delete(record)]);
    storage.sweep(3).unwrap();
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn no_statement_depends_on_the_statistics_that_it_was_planned_under() {
    let settings = "autovacuum = off\nfsync = off\nshared_preload_libraries = pg_stat_statements\n\
                    pg_stat_statements.track = all\nsearch_path = 'public, pg_catalog'";
    let server = Server::postgres_with(&[("postgresql.auto.conf", settings)]);
    let mut admin = Client::connect(&server.url, NoTls).unwrap();
    admin.batch_execute("CREATE EXTENSION pg_stat_statements").unwrap();
    // The schema does some tidying at random, which would change the number of pages from run to run.
    // This function replaces the built-in `random()`, because `search_path` names its schema first.
    // Its value is below a sweep's chance of 0.1 and above a commit's chance of 0.01, so each sweep
    // does all of its tidying, and no commit merges tallies.
    let constant = "CREATE FUNCTION public.random() RETURNS float8 LANGUAGE sql AS 'SELECT 0.05'";
    admin.batch_execute(constant).unwrap();
    // What the tables held when they were last analysed or vacuumed, and when the plans were made.
    for (schema, rows, is_emptied, maintenance) in [
        ("empty", 0, false, None),
        ("empty_analysed", 0, false, Some("VACUUM ANALYZE")),
        ("small", 10, false, None),
        ("small_analysed", 10, false, Some("ANALYZE")),
        ("is_full", FULL, false, None),
        ("full_analysed", FULL, false, Some("ANALYZE")),
        ("emptied", FULL, true, Some("VACUUM")),
        ("emptied_analysed", FULL, true, Some("VACUUM ANALYZE")),
    ] {
        let open = || storage::open(&format!("{}?schema={schema}", server.url), "plans").unwrap();
        let (filler, storage) = (open(), open());
        fill(&*filler, 0, rows);
        for table in TABLES.iter().filter(|_| is_emptied) {
            admin.batch_execute(&format!("DELETE FROM {schema}.{table}")).unwrap();
        }
        maintenance.into_iter().for_each(|sql| admin.batch_execute(sql).unwrap());
        // Postgres settles on a plan at the sixth call.
        (0..7).for_each(|_| workload(&*storage));

        fill(&*filler, if is_emptied { 0 } else { rows }, FULL);
        // A run that must skip dead index entries is not measured. The first one meets those of the
        // filling, and the second meets those of the tallies that the first one's sweep has merged.
        (0..2).for_each(|_| workload(&*storage));
        admin.batch_execute("SELECT pg_stat_statements_reset()").unwrap();
        workload(&*storage);
        let costliest = "SELECT (shared_blks_hit + shared_blks_read) / calls, query
                         FROM pg_stat_statements WHERE NOT toplevel ORDER BY 1 DESC LIMIT 1";
        let row = admin.query_one(costliest, &[]).unwrap();
        let (pages, query): (i64, &str) = (row.get(0), row.get(1));
        assert!(pages <= MAX_PAGES, "planned when {schema}, {pages} pages: {query}");
        admin.batch_execute(&format!("DROP SCHEMA {schema} CASCADE")).unwrap();
    }
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn a_statement_that_the_client_has_given_up_on_is_cancelled() {
    let server = Server::postgres();
    let world = World::on(&format!("{}?timeout=1", server.url));
    World::on(&server.url).huey.migrate().unwrap();
    let mut admin = Client::connect(&server.url, NoTls).unwrap();
    let slow = "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
                    AS 'BEGIN PERFORM pg_sleep(3600); RETURN NEW; END';
                CREATE TRIGGER slow BEFORE INSERT ON huey.entry EXECUTE FUNCTION slow()";
    admin.batch_execute(slow).unwrap();
    let put = [Txn::new().put("key", "", None)];
    let error = world.huey.client().storage().commit(CommitId::fresh(), &put).unwrap_err();
    assert!(error.to_string().contains("no answer within"), "{error}");
    let sleeping = "SELECT FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    until("it to be cancelled", || admin.query(sleeping, &[]).unwrap().is_empty());
}
