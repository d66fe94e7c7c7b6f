//! A small shop's background work.

use std::sync::Mutex;

use anyhow::{Context as _, bail};
use huey::{Context, Huey, task};
use serde::{Deserialize, Serialize};

/// The instance. `consumer demo::huey` runs it too.
pub fn huey() -> huey::Result<Huey> {
    Huey::builder("demo")
        .storage("sqlite://demo.db")
        .secret("read a real one from the environment")
        .state(Outbox::default())
        .build()
}

/// Stands in for a mail client.
#[derive(Default)]
struct Outbox(Mutex<Vec<String>>);

#[derive(Serialize, Deserialize)]
pub struct Item {
    pub name: String,
    pub cents: u64,
    pub count: u64,
}

#[task]
pub fn invoice(items: Vec<Item>, tax_percent: u64) -> String {
    let net: u64 = items.iter().map(|item| item.cents * item.count).sum();
    let gross = net + net * tax_percent / 100;
    format!("{} lines, {}.{:02} with tax", items.len(), gross / 100, gross % 100)
}

/// The mail server in this story is busy the first time.
#[task(queue = "mail", retries = 3, retry_delay = "200ms")]
pub async fn send_receipt(ctx: &Context, to: String) -> anyhow::Result<String> {
    if ctx.attempt() == 1 {
        bail!("the mail server is busy");
    }
    let sent = format!("sent to {to} on attempt {}", ctx.attempt());
    ctx.state::<Outbox>().0.lock().unwrap().push(to);
    Ok(sent)
}

#[task]
pub fn import_stock(row: String) -> anyhow::Result<u32> {
    let (name, count) = row.split_once(',').context("a row has two columns")?;
    count.parse().with_context(|| format!("cannot read the stock of {name}"))
}
