//! Telling another service that an upload is finished.

use std::time::Duration;

use huey::{Context, Control, task};

use crate::settings::Settings;
use crate::thumbnails::Album;

/// Posts the album as JSON. Delivery is at least once, so the receiver should go by its `id`.
#[task(rate = "5/1s", retries = 8, retry_delay = "1s", retry_backoff = 2, retry_jitter = 0.2)]
pub fn notify(ctx: &Context, album: Album) -> anyhow::Result<()> {
    let Some(url) = &ctx.state::<Settings>().webhook else {
        return Ok(());
    };
    // A task's `timeout` cannot interrupt a blocked thread, so the request has its own.
    let request = ureq::post(url).config().timeout_global(Some(Duration::from_secs(10))).build();
    match request.content_type("application/json").send(serde_json::to_vec(&album)?) {
        Ok(_) => Ok(()),
        Err(ureq::Error::StatusCode(code @ 400..500)) if !matches!(code, 408 | 429) => {
            Err(Control::fail(format!("the webhook refused with {code}")).into())
        }
        Err(error) => Err(error.into()),
    }
}
