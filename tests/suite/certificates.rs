//! TLS with the keys, ciphers and certificates that real servers use.

use huey_test_support::certificates::{Certificates, P256, SIGNED};
use huey_test_support::servers::{Server, free_port};
use huey_test_support::until;
use huey_tests::app::{add, echo};

use crate::redis_server::{TLS, is_refused, works};
use crate::world::World;

const ADDRESS: &str = "-addext subjectAltName=IP:127.0.0.1";

/// Writes and reads a value that fills many TLS records.
#[track_caller]
fn round_trip(url: &str) {
    let (world, text) = (World::on(url), "x".repeat(200_000));
    let record = world.enqueue(echo::task(text.clone().into())).record().unwrap();
    assert!(serde_json::to_string(&record).unwrap().contains(&text), "{url}");
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn every_kind_of_key_and_cipher_works_on_both_sides() {
    let certificates = Certificates::make();
    let old = |cipher| format!("tls-protocols TLSv1.2\ntls-ciphers ECDHE-{cipher}");
    let new = |cipher| format!("tls-protocols TLSv1.3\ntls-ciphersuites TLS_{cipher}");
    let p384 = "ec -pkeyopt ec_paramgen_curve:P-384";
    for (key, ciphers) in [
        (P256, new("AES_128_GCM_SHA256")),
        (p384, new("AES_256_GCM_SHA384")),
        ("ed25519", new("CHACHA20_POLY1305_SHA256")),
        ("rsa:2048", new("AES_128_GCM_SHA256")),
        (P256, old("ECDSA-AES128-GCM-SHA256")),
        (p384, old("ECDSA-AES256-GCM-SHA384")),
        (P256, old("ECDSA-CHACHA20-POLY1305")),
        ("rsa:2048", old("RSA-AES128-GCM-SHA256")),
        ("rsa:2048", old("RSA-AES256-GCM-SHA384")),
        ("rsa:2048", old("RSA-CHACHA20-POLY1305")),
    ] {
        certificates.add("server", "server", key, &format!("{SIGNED} {ADDRESS}"));
        certificates.add("client", "huey", key, SIGNED);
        let server = Server::redis_with(&certificates.fill(&format!("{TLS}\n{ciphers}")));
        let url =
            format!("rediss://127.0.0.1:{}?cacert=DIR/ca.pem&cert=DIR/client.pem", server.port);
        round_trip(&certificates.fill(&format!("{url}&key=DIR/client.key")));
        if key != "ed25519" {
            certificates.openssl("pkey -in client.key -traditional -out traditional.key");
            round_trip(&certificates.fill(&format!("{url}&key=DIR/traditional.key")));
        }
    }
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn a_self_signed_redis_is_trusted_only_if_the_url_says_so() {
    let certificates = Certificates::make();
    let authority = "-addext basicConstraints=CA:TRUE";
    certificates.add("server", "server", P256, &format!("{authority} {ADDRESS}"));
    let server = Server::redis_with(&certificates.fill(&format!("{TLS}\ntls-auth-clients no")));
    let url = |end: &str| certificates.fill(&format!("rediss://127.0.0.1:{}{end}", server.port));
    works(&url("?ssl_cert_reqs=CERT_NONE"));
    for end in ["/#insecure", "?cacert=DIR/server.pem", "?ssl_ca_certs=DIR/server.pem"] {
        round_trip(&url(end));
    }
    for end in ["", "?ssl_cert_reqs=required", "?cacert=DIR/other.pem"] {
        is_refused(&url(end), "certificate");
    }
    is_refused(
        &url("?cacert=DIR/server.pem").replace("127.0.0.1", "localhost"),
        "not valid for name",
    );
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn a_cluster_that_announces_addresses_is_checked_against_the_url_s_host() {
    let (certificates, port) = (Certificates::make(), free_port());
    certificates.add(
        "server",
        "server",
        P256,
        &format!("{SIGNED} -addext subjectAltName=DNS:localhost"),
    );
    let server = Server::redis_with(&certificates.fill(&format!(
        "{TLS}\nport PORT\ntls-port {port}\ntls-auth-clients no\n\
         cluster-enabled yes\ntls-cluster yes\ncluster-announce-ip 127.0.0.1"
    )));
    let slots: Vec<_> = (0..16384).map(|slot| slot.to_string()).collect();
    server.ask::<()>(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
    until("the Cluster to form", || server.ask::<String>("CLUSTER INFO").contains("state:ok"));
    let url =
        |host| certificates.fill(&format!("rediss-cluster://{host}:{port}?cacert=DIR/ca.pem"));
    works(&url("localhost"));
    is_refused(&url("127.0.0.1"), "not valid for name");
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn postgres_with_a_version_1_certificate_is_encrypted() {
    let certificates = Certificates::make();
    certificates
        .openssl("req -new -config /dev/null -key server.key -subj /CN=localhost -out request");
    certificates.openssl("x509 -req -in request -signkey server.key -out server.pem");
    // OpenSSL 3.2 and later need to be asked for version 1.
    if !certificates.openssl("x509 -in server.pem -text").contains("Version: 1") {
        certificates.openssl(
            "req -x509v1 -config /dev/null -key server.key -subj /CN=localhost -out server.pem",
        );
    }
    assert!(certificates.openssl("x509 -in server.pem -text").contains("Version: 1"));
    let server = Server::postgres_with(&[
        ("postgresql.auto.conf", "ssl = on"),
        ("pg_hba.conf", "hostssl all all all trust"),
        ("server.crt", &certificates.read("server.pem")),
        ("server.key", &certificates.read("server.key")),
    ]);
    for end in ["", "?sslmode=require", "?ssl=true&ssl_max_protocol_version=TLSv1.2"] {
        round_trip(&format!("{}{end}", server.url));
    }
    let port = server.port;
    round_trip(&format!(
        "postgres://huey@/postgres?hostaddr=127.0.0.1&port={port}&sslmode=require"
    ));
}

#[test]
#[ignore = "needs PostgreSQL; scripts/test runs it"]
fn falling_back_to_plain_text_is_warned_of() {
    let certificates = Certificates::make();
    let server = Server::postgres_with(&[
        ("postgresql.auto.conf", "ssl = on\nssl_min_protocol_version = 'TLSv1.3'"),
        ("server.crt", &certificates.read("server.pem")),
        ("server.key", &certificates.read("server.key")),
    ]);
    let world = World::on(&format!("{}?ssl_max_protocol_version=TLSv1.2", server.url));
    world.enqueue(add::task(1, 2));
    assert_eq!(world.run("--burst").matches("the connection is not encrypted").count(), 1);
    assert!(!works(&server.url).contains("not encrypted"));
}

#[test]
#[ignore = "needs redis-server; scripts/test runs it"]
fn a_common_name_or_a_pinned_certificate_is_no_way_around_a_check() {
    let certificates = Certificates::make();
    let serve = |roots: &str| {
        let server = Server::redis_with(&certificates.fill(&format!("{TLS}\ntls-auth-clients no")));
        let url = format!("rediss://localhost:{}?cacert=DIR/{roots}", server.port);
        (certificates.fill(&url), server)
    };
    certificates.add("server", "localhost", P256, SIGNED);
    round_trip(&serve("ca.pem").0);

    let constrained =
        "-addext basicConstraints=CA:TRUE -addext nameConstraints=permitted;DNS:.team.test";
    certificates.add("ca", "test", P256, constrained);
    certificates.add("server", "localhost", P256, SIGNED);
    is_refused(&serve("ca.pem").0, "not valid for name");

    certificates.openssl("x509 -in server.pem -signkey server.key -days -1 -out server.pem");
    is_refused(&serve("server.pem").0, "Expired");
}
