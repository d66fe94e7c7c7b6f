//! The web server. It only enqueues; `consumer gallery::huey` runs the tasks.

use anyhow::Context as _;
use gallery::settings::Settings;
use gallery::web;
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let settings = Settings::from_env()?;
    let app = web::router(gallery::queue(&settings)?, settings);
    let address = std::env::var("GALLERY_LISTEN").unwrap_or_else(|_| "127.0.0.1:3000".into());
    let listener =
        TcpListener::bind(&address).await.with_context(|| format!("listening on {address}"))?;
    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
