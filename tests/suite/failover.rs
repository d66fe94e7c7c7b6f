//! Work goes on when another server takes over.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use huey::Huey;
use huey::internal::{Core, Runner};
use huey_test_support::certificates::Certificates;
use huey_test_support::proxy::Proxy;
use huey_test_support::servers::Server;
use huey_test_support::topologies::{Cluster, Watched, replica_of};
use huey_test_support::until;
use huey_tests::app::{add, hold, note};
use huey_tests::durable::script;
use rustix::process::Signal;

use crate::redis_server::{TLS, is_refused};
use crate::world::{World, result};

fn patient(world: &World, url: &str) -> Huey {
    world.at(url).enqueue_patience(huey_test_support::PATIENCE).build().unwrap()
}

/// Checks that replicated tasks survive a crash of the master, and that new tasks run afterwards.
fn survives(world: &World, master: &Server) {
    let _consumer = world.consumer("-w 2 -Q default --lease 3");
    let joint = if world.url.contains('?') { '&' } else { '?' };
    let careful = patient(world, &format!("{}{joint}replicas=1", world.url));
    let running = careful.enqueue(hold::task("gate".into())).unwrap();
    world.await_notes("start", 1);
    let backlog =
        careful.enqueue_all((0..200).map(|n| note::task(n.to_string()).queue("backlog"))).unwrap();

    master.crash();
    world.open("gate");
    assert_eq!(result(&patient(world, &world.url).enqueue(add::task(1, 2)).unwrap()), 3);
    result(&running);
    world.run("--burst -Q backlog");
    backlog.wait(huey_test_support::PATIENCE).unwrap();
    assert_eq!((world.runs_of_numbers(200), world.notes("start").len()), (vec![1; 200], 1));
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn work_goes_on_through_a_sentinel_failover_with_tls_and_two_passwords() {
    let certificates = Certificates::make();
    let tls = certificates.fill(TLS);
    let servers = Watched::start(
        &format!("{tls}\nrequirepass s3cret-a\nmasterauth s3cret-a"),
        &format!(
            "{tls}\nrequirepass s3cret-b\nsentinel auth-pass main s3cret-a\n\
             sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 3000"
        ),
    );
    let url = certificates.fill(&format!(
        "rediss-sentinel://:s3cret-a@{}/main?cacert=DIR/ca.pem&cert=DIR/client.pem&key=DIR/client.key\
         &sentinel_password=s3cret-b",
        servers.hosts()
    ));
    is_refused(&url.replace("s3cret-b", "s3cret-a"), "no Sentinel names the master");
    is_refused(&url.replace("/main?", "/other?"), "none is called \"other\"");
    survives(&World::on(&url), &servers.master);
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn a_master_that_sentinel_replaces_while_it_lives_is_left() {
    let servers = Watched::start("", "");
    let world = World::on(&format!("redis-sentinel://{}/main", servers.hosts()));
    let _consumer = world.consumer("");
    result(&world.enqueue(add::task(1, 1)));
    let mut sentinel = redis::Client::open(&*servers.sentinel.url).unwrap();
    until("a failover", || {
        redis::cmd("SENTINEL").arg(&["FAILOVER", "main"]).exec(&mut sentinel).is_ok()
    });
    until("the switch", || servers.sentinel.log().contains("+switch-master"));
    // The Sentinel is crashed below, so it never tells the old master of the switch, and the
    // clients must keep using the new master without it.
    let new = world.at(&servers.replica.url).build().unwrap();
    result(&new.enqueue(add::task(1, 2)).unwrap());
    let handle = world.enqueue(add::task(1, 3));
    servers.sentinel.crash();
    assert_eq!(result(&new.handle::<i64>(handle.id())), 4);
    assert_eq!(result(&world.enqueue(add::task(1, 4))), 5);
}

fn slot_and_owner(cluster: &Cluster, world: &World) -> (usize, usize) {
    let slot: usize = cluster.masters[0].ask(&format!("CLUSTER KEYSLOT {}", world.name));
    (slot, slot / 5462)
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn work_goes_on_through_a_cluster_failover() {
    let cluster = Cluster::start(2000);
    let hosts = cluster.masters.each_ref().map(|it| format!("127.0.0.1:{}", it.port)).join(",");
    let world = World::on(&format!("redis-cluster://{hosts}"));
    let owner = &cluster.masters[slot_and_owner(&cluster, &world).1];
    let _replica = cluster.add_replica(owner);
    survives(&world, owner);
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn work_goes_on_through_a_slot_migration() {
    let cluster = Cluster::start(60_000);
    let world = World::on(&cluster.url());
    let (_consumer, (slot, owner)) = (world.consumer("-w 2"), slot_and_owner(&cluster, &world));
    let [from, to] = [owner, (owner + 1) % 3].map(|index| &cluster.masters[index]);
    let [from_id, to_id] = [from, to].map(|node| node.ask::<String>("CLUSTER MYID"));
    world.works_through(&patient(&world, &world.url), 2000, || {
        to.ask::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
        from.ask::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
        // The keys move one at a time. A call in between must fail, and not see half of the
        // instance.
        while let [key] = &from.ask::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 1"))[..] {
            from.ask::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 60000", to.port));
            assert!(world.huey.client().storage().get(&[]).is_err());
        }
        for node in [to, from] {
            node.ask::<()>(&format!("CLUSTER SETSLOT {slot} NODE {to_id}"));
        }
    });
    assert_eq!((world.runs_of_numbers(2000), world.counts()), (vec![1; 2000], [0, 0, 0, 2000, 0]));
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn a_finish_that_a_failover_loses_strands_no_task() {
    let master = Server::redis();
    let (replica, proxy) = (replica_of(&master, ""), Proxy::to(master.port));
    let world = World::on(&proxy.in_front_of(&master.url));
    let (_consumer, behind) =
        (world.consumer("--lease 1h"), world.at(&replica.url).build().unwrap());
    let handle = world.enqueue(hold::task("gate".into()));
    until("the claim to be replicated", || behind.stats().unwrap().running == 1);
    replica.ask::<()>("REPLICAOF NO ONE");
    world.open("gate");
    result(&handle);
    // Completions are committed in order. So the consumer has now had the reply to the first one,
    // and will not send it again to the new master.
    result(&world.enqueue(add::task(1, 1)));

    proxy.faults.target.store(replica.port, SeqCst);
    proxy.cut();
    behind.handle::<u32>(handle.id()).wait(Duration::from_secs(60)).unwrap();
    assert_eq!(world.notes("start").len(), 2);
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn a_worker_does_not_read_a_history_from_a_master_that_has_become_a_replica() {
    let old = Server::redis();
    let (new, proxy) = (replica_of(&old, ""), Proxy::to(old.port));
    let world = World::on(&proxy.in_front_of(&old.url));
    let consumer = world.consumer("-k process -w 1 --lease 1h");
    // The step makes the worker process open a connection of its own.
    result(&world.enqueue(script::task("step before".into())));
    world.freeze(&consumer);

    let client = world.at(&new.url).build().unwrap();
    until("the outcome to be replicated", || client.stats().unwrap().completed == 1);
    new.ask::<()>("REPLICAOF NO ONE");
    // The old master becomes a replica of its own address, so it gets none of the new master's writes.
    old.ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", old.port));
    proxy.faults.target.store(new.port, SeqCst);

    let mut other = world.consumer("");
    let handle = client.enqueue(script::task("step once, wait go ever".into())).unwrap();
    until("the wait", || handle.timeline().unwrap().len() == 2);
    other.stop();
    client.signal(handle.id(), "go", &"now").unwrap();
    consumer.signal(Signal::CONT);
    result(&handle);
    assert_eq!(world.notes("step once").len(), 1);
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn anyone_but_a_consumer_may_read_from_a_standby() {
    let primary = Server::postgres();
    let world = World::on(&primary.url);
    world.enqueue(add::task(1, 2));
    let standby = Server::postgres_standby(&primary);
    let huey = world.at(&standby.url).build().unwrap();
    assert_eq!(huey.stats().unwrap().pending, 1);

    let _runner = Runner::new(huey.clone(), "worker".into(), || 0, Arc::default());
    let error = huey.stats().unwrap_err().to_string();
    assert!(error.contains("the server is a standby"), "{error}");
    assert_eq!(standby.sql("SELECT pg_promote()"), "t");
    assert_eq!(huey.stats().unwrap().pending, 1);
}
