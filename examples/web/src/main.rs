//! `web axum ADDRESS` or `web actix ADDRESS` serves. With any other words, this is the consumer.

use std::net::TcpListener;
use std::process::ExitCode;

fn main() -> anyhow::Result<ExitCode> {
    web::trace::start();
    let words: Vec<_> = std::env::args().skip(1).collect();
    let [server @ ("axum" | "actix"), address] =
        words.iter().map(String::as_str).collect::<Vec<_>>()[..]
    else {
        return Ok(huey_consumer::main!(web::huey));
    };
    let (huey, listener) = (web::huey()?, TcpListener::bind(address)?);
    println!("http://{} is ready", listener.local_addr()?);
    match server {
        "axum" => {
            tokio::runtime::Runtime::new()?.block_on(web::with_axum::serve(huey, listener))?
        }
        _ => actix_web::rt::System::new().block_on(web::with_actix::serve(huey, listener))?,
    }
    Ok(ExitCode::SUCCESS)
}
