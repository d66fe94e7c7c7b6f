//! Starts a real consumer process on SQLite, gives it a few tasks, and prints their results.

use std::env;
use std::process::{Command, ExitCode};
use std::time::Duration;

use demo::{Item, import_stock, invoice, send_receipt};

const PATIENCE: Duration = Duration::from_secs(30);

fn main() -> anyhow::Result<ExitCode> {
    // With arguments, this program is the consumer.
    if env::args().len() > 1 {
        return Ok(huey_consumer::main!(demo::huey));
    }
    let (program, directory) = (env::current_exe()?, tempfile::tempdir()?);
    env::set_current_dir(&directory)?;
    let huey = demo::huey()?;

    let tea = Item { name: "tea".into(), cents: 450, count: 2 };
    let pot = Item { name: "pot".into(), cents: 2400, count: 1 };
    let invoice = huey.enqueue(invoice::task(vec![tea, pot], 19))?;
    let receipt = huey.enqueue(send_receipt::task("ann@example.com".into()))?;
    let stock =
        huey.enqueue_all(["tea,40", "pot,many"].map(|row| import_stock::task(row.into())))?;

    // Five runs: four tasks and a retry.
    let mut consumer = Command::new(program).args(["-w", "2", "--max-jobs", "5"]).spawn()?;
    let mut results =
        vec![("invoice", invoice.wait(PATIENCE)), ("receipt", receipt.wait(PATIENCE))];
    results
        .extend(stock.iter().map(|it| ("stock", it.wait(PATIENCE).map(|count| count.to_string()))));
    let status = consumer.wait()?;

    println!();
    for (task, result) in results {
        println!("{task:8} {}", result.unwrap_or_else(|error| format!("failed: {error:#}")));
    }
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
