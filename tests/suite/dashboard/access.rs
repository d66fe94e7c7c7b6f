//! Passwords, unknown paths, and servers other than axum.

use huey_consumer::Dashboard;
use huey_test_support::http::{get, send};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;

use super::{FORM, Page, mount, serve};
use crate::world::World;

#[test]
fn an_empty_password_is_an_error() {
    let world = World::new();
    world.refuses("dashboard --listen 0 --password=", "is empty");
    world
        .spawn(world.command("dashboard --listen 0").env("HUEY_DASHBOARD_PASSWORD", " "))
        .fails(1, "is empty");
    world.refuses("dashboard --listen 0 --password a --read-only-password a", "must differ");
    let (_runtime, url) = mount(Dashboard::new(&world.huey).password("").router());
    let reply = send("GET", &url, &[("authorization", "Basic YW5uOg==")], "").unwrap();
    assert!(reply.status == 500 && reply.text.contains("is empty"));
}

#[test]
fn a_read_only_password_works_beside_a_full_one() {
    let world = World::new();
    let (_dashboard, url) = serve(&world, "--password full --read-only-password look");
    let ask = |password: &str, method, path: &str, body| {
        let headers = [
            FORM,
            ("sec-fetch-site", "same-origin"),
            ("authorization", &format!("Bearer {password}")),
        ];
        send(method, &format!("{url}{path}"), &headers, body).unwrap()
    };
    let has_buttons =
        |password| ask(password, "GET", "overview", "").text.contains("method=\"post\"");
    assert_eq!(["full", "look"].map(has_buttons), [true, false]);
    let pause = |password| ask(password, "POST", "act", "do=pause&name=mail").status;
    assert_eq!(["wrong", "look"].map(pause), [401, 403]);
    assert!(world.huey.paused_queues().unwrap().is_empty());
    assert_eq!(pause("full"), 303);
    assert_eq!(
        ["full", "look"].map(|password| ask(password, "GET", "login", "").status),
        [303, 401]
    );
}

#[test]
fn an_unknown_path_gets_a_page_and_an_application_keeps_its_own_fallback() {
    let world = World::new();
    let (_dashboard, url) = serve(&world, "");
    let reply = get(&format!("{url}no/such/page"));
    assert!(reply.status == 404 && reply.text.contains("There is no such page"));
    assert!(reply.text.contains("href=\"../../style.css\""));

    let own = axum::Router::new().fallback(async || "the application's own");
    let (_runtime, url) = mount(own.merge(Dashboard::new(&world.huey).router()));
    assert_eq!(get(&format!("{url}/nothing")).text, "the application's own");
}

#[test]
fn it_is_served_by_plain_hyper() {
    let world = World::new();
    let service = TowerToHyperService::new(Dashboard::new(&world.huey).router_at("/admin/queue/"));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/admin/queue", listener.local_addr().unwrap());
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(
                http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()),
            );
        }
    });
    assert_eq!(get(&url).headers["location"], "./queue/overview");
    Page::get(&format!("{url}/"), "overview").submit("Pause", "").shows(&["The queue is paused"]);
    assert!(get(&format!("{url}/a/b")).text.contains("href=\"../style.css\""));
}
