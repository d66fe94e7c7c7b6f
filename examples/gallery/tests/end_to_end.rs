//! The real server as a process, and a real consumer on the same SQLite file.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use gallery::cleanup::remove_old;
use gallery::settings::Settings;
use huey_consumer::Consumer;
use image::{GrayImage, ImageFormat};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

const PATIENCE: Duration = Duration::from_secs(60);

#[test]
fn an_upload_is_resized_announced_and_cleaned_up() {
    let runtime = Runtime::new().unwrap();
    let (webhook, deliveries) = flaky_receiver(&runtime);
    let dir = tempfile::tempdir().unwrap();
    let server = Server::start(dir.path());
    let settings = Settings {
        dir: dir.path().into(),
        storage: format!("sqlite://{}/tasks.db", dir.path().display()),
        webhook: Some(webhook),
        keep: Duration::from_hours(24),
    };
    let huey = gallery::queue(&settings).unwrap();

    // Bad uploads are refused, and leave nothing behind.
    let good = png(1024, 512);
    assert_eq!(server.upload(b"not an image").0, 400);
    assert_eq!(server.upload(&good[..good.len() / 2]).0, 400);
    assert_eq!(server.upload(&png(4097, 1)).0, 413);
    assert_eq!(server.upload(&vec![0; (8 << 20) + 1]).0, 413);
    assert_eq!(settings.uploads().read_dir().unwrap().count(), 0);
    assert_eq!(server.status(&uuid::Uuid::nil().to_string()).0, 404);

    // A good one waits for a consumer.
    let (code, reply) = server.upload(&good);
    assert_eq!(code, 202);
    let id = reply["id"].as_str().unwrap();
    assert_eq!(server.status(id), (200, json!({ "status": "processing" })));
    let consumer = Consumer::new(&huey).workers(2).spawn().unwrap();

    // The webhook is tried again after its first failure.
    let thumbnails = json!([
        { "file": "64.png", "width": 64, "height": 32 },
        { "file": "256.png", "width": 256, "height": 128 },
        { "file": "512.png", "width": 512, "height": 256 },
    ]);
    let album = json!({ "id": id, "thumbnails": thumbnails });
    for answer in [StatusCode::SERVICE_UNAVAILABLE, StatusCode::OK] {
        assert_eq!(deliveries.recv_timeout(PATIENCE).unwrap(), (answer, album.clone()));
    }
    assert_eq!(server.status(id), (200, json!({ "status": "done", "thumbnails": thumbnails })));
    let files = settings.upload(id.parse().unwrap());
    assert_eq!(image::image_dimensions(files.join("64.png")).unwrap(), (64, 32));

    // The schedule's entry removes that upload once it is old, and spares a new one.
    let (_, fresh) = server.upload(&good);
    File::open(&files).unwrap().set_modified(SystemTime::now() - 2 * settings.keep).unwrap();
    let run = huey.schedule().run_now(remove_old::DEF.name()).unwrap();
    let removed: usize = run.wait(PATIENCE).unwrap();
    assert_eq!(removed, 1);
    assert!(!files.exists());
    assert_eq!(server.status(id).0, 404);
    assert_eq!(server.status(fresh["id"].as_str().unwrap()).0, 200);

    consumer.stop().unwrap();
}

fn png(width: u32, height: u32) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    GrayImage::new(width, height).write_to(&mut bytes, ImageFormat::Png).unwrap();
    bytes.into_inner()
}

/// Starts a webhook that fails once. Returns its URL, and each answer with the body it was for.
fn flaky_receiver(runtime: &Runtime) -> (String, mpsc::Receiver<(StatusCode, Value)>) {
    let (sender, deliveries) = mpsc::channel();
    let has_failed = Arc::new(AtomicBool::new(false));
    let receive = move |Json(body): Json<Value>| async move {
        let answer = if has_failed.swap(true, Ordering::SeqCst) {
            StatusCode::OK
        } else {
            StatusCode::SERVICE_UNAVAILABLE
        };
        sender.send((answer, body)).unwrap();
        answer
    };
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, Router::new().route("/", post(receive))).into_future());
    (url, deliveries)
}

/// The `gallery` program on a free port, killed when dropped.
struct Server {
    child: Child,
    uploads: String,
    agent: ureq::Agent,
}

impl Server {
    fn start(dir: &Path) -> Self {
        let mut child = Command::new(env!("CARGO_BIN_EXE_gallery"))
            .env_clear()
            .env("GALLERY_DIR", dir)
            .env("GALLERY_LISTEN", "127.0.0.1:0")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut url = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut url).unwrap();
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections(0)
            .timeout_global(Some(PATIENCE));
        Self { child, uploads: format!("{}/uploads", url.trim()), agent: config.build().into() }
    }

    fn upload(&self, body: &[u8]) -> (u16, Value) {
        read(self.agent.post(&self.uploads).send(body).unwrap())
    }

    fn status(&self, id: &str) -> (u16, Value) {
        read(self.agent.get(format!("{}/{id}", self.uploads)).call().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn read(response: ureq::http::Response<ureq::Body>) -> (u16, Value) {
    let code = response.status().as_u16();
    (code, serde_json::from_reader(response.into_body().into_reader()).unwrap())
}
