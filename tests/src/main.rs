//! The consumer of the application under test. If its first argument is `queue`, it acts as
//! an application's own async binary that has the consumer as a subcommand.

use std::process::ExitCode;

use clap::Parser;

#[derive(Parser)]
enum Mounted {
    Queue(huey_consumer::Args),
}

fn main() -> ExitCode {
    if std::env::args().nth(1).as_deref() == Some("queue") {
        return mounted();
    }
    huey_consumer::main!(huey_tests::app::huey)
}

#[tokio::main(flavor = "current_thread")]
async fn mounted() -> ExitCode {
    let Mounted::Queue(args) = Mounted::parse();
    args.run(&huey_tests::app::huey().unwrap())
}
