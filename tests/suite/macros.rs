//! What `#[task]` accepts.

#![forbid(unsafe_code)]

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use huey::internal::Core;
use huey::{Call, Context, Huey, task};
use huey_consumer::Consumer;
use serde::{Deserialize, Serialize};

use crate::world::{failure, result};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Shape {
    Circle { radius: f64 },
    Points(Vec<(i8, u64)>),
}

#[derive(Debug)]
struct Outer(std::io::Error);

impl std::fmt::Display for Outer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("outer")
    }
}

impl Error for Outer {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

fn outer() -> Outer {
    Outer(std::io::Error::other("inner"))
}

type Fallible<T> = Result<T, Outer>;
const RETRIES: u32 = 0;
const KEEP: Duration = Duration::from_secs(60);

#[task(retries = RETRIES, keep = KEEP, retry_delay = 1.5, retry_backoff = 2, priority = -1)]
fn shapes(r#type: Shape, mut shapes: Vec<Shape>, big: u128) -> (Vec<Shape>, u128) {
    shapes.push(r#type);
    (shapes, big)
}

#[task]
fn through_an_alias() -> Fallible<()> {
    Err(outer())
}

#[task]
fn boxed() -> Result<(), Box<dyn Error>> {
    Err(outer().into())
}

#[task]
async fn boxed_and_async() -> Result<(), Box<dyn Error + Send + Sync>> {
    tokio::task::yield_now().await;
    Err(outer().into())
}

#[task]
fn with_anyhow() -> anyhow::Result<()> {
    Err(outer().into())
}

#[task]
fn with_text() -> Result<(), &'static str> {
    Err("outer")
}

#[task]
async fn introduce(ctx: &Context) -> (String, String, String, u16) {
    (ctx.id().to_string(), ctx.name().into(), ctx.state::<String>().clone(), *ctx.state::<u16>())
}

#[task]
fn wants_missing_state(ctx: &Context) -> bool {
    *ctx.state()
}

#[test]
fn any_serde_type_and_any_kind_of_error_works() {
    let errors = [through_an_alias::DEF, boxed::DEF, boxed_and_async::DEF, with_anyhow::DEF];
    let tasks = errors.into_iter().chain([shapes::DEF, with_text::DEF]);
    let huey = Huey::builder("macros").storage("memory://").tasks(tasks).build().unwrap();
    let _consumer = Consumer::new(&huey).spawn().unwrap();

    let (circle, points) = (Shape::Circle { radius: 0.1 }, Shape::Points(vec![(-1, u64::MAX)]));
    let handle =
        huey.enqueue(shapes::task(circle.clone(), vec![points.clone()], u128::MAX)).unwrap();
    assert_eq!(result(&handle), shapes(circle, vec![points], u128::MAX));
    let calls: [Call<()>; 4] =
        [through_an_alias::task(), boxed::task(), boxed_and_async::task(), with_anyhow::task()];
    for handle in huey.enqueue_all(calls).unwrap() {
        assert_eq!(format!("{:#}", failure(&handle)), "outer: inner");
    }
    assert_eq!(format!("{:#}", failure(&huey.enqueue(with_text::task()).unwrap())), "outer");
}

#[test]
fn state_is_passed_in_or_made_once_and_only_where_tasks_run() {
    let made = Arc::new(AtomicUsize::new(0));
    let counter = made.clone();
    let builder = Huey::builder("macros").storage("memory://").state(String::from("passed in"));
    let builder = builder.tasks([introduce::DEF, wants_missing_state::DEF]).init_async(move || {
        counter.fetch_add(1, SeqCst);
        async { tokio::spawn(async { 7_u16 }).await }
    });
    let huey = builder.build().unwrap();
    let handle = huey.enqueue(introduce::task()).unwrap();
    Consumer::new(&huey).workers(0).spawn().unwrap().stop().unwrap();
    assert_eq!(made.load(SeqCst), 0);

    let _consumer = Consumer::new(&huey).workers(4).spawn().unwrap();
    let expected =
        (handle.id().to_string(), "suite::macros::introduce".into(), "passed in".into(), 7);
    assert_eq!((result(&handle), made.load(SeqCst)), (expected, 1));
    let missing = failure(&huey.enqueue(wants_missing_state::task()).unwrap());
    assert!(missing.to_string().contains("there is no state of type bool"));
}

#[test]
fn an_instance_serves_every_linked_task_by_default() {
    let huey = Huey::builder("macros").storage("memory://").build().unwrap();
    for def in [shapes::DEF, huey_tests::app::add::DEF] {
        assert!(huey.registry().get(def.name()).is_some());
    }
}
