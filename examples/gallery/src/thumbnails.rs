//! The workflow of an upload: a chord of thumbnails, its callback, and then the webhook.

use std::fs;
use std::time::Duration;

use huey::{Context, Huey, chord, task};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::settings::Settings;
use crate::webhook::notify;

const ORIGINAL: &str = "original.png";
const SIZES: [u32; 3] = [64, 256, 512];

/// One scaled copy of an upload.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Thumbnail {
    /// Its name in the upload's directory.
    pub file: String,
    /// Its width in pixels.
    pub width: u32,
    /// Its height in pixels.
    pub height: u32,
}

/// A finished upload.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Album {
    /// The upload's id.
    pub id: Uuid,
    /// Its thumbnails, smallest first.
    pub thumbnails: Vec<Thumbnail>,
}

/// Stores an image and enqueues its workflow. The id returned is also that of the [`collect`] task.
pub fn start(huey: &Huey, settings: &Settings, png: &[u8]) -> anyhow::Result<Uuid> {
    let id = Uuid::new_v4();
    let dir = settings.upload(id);
    fs::create_dir(&dir)?;
    fs::write(dir.join(ORIGINAL), png)?;

    let members = resize::map(SIZES.map(|size| (id, size)));
    // The record is the upload's status, so it must last until the night that removes the files.
    let keep = settings.keep + Duration::from_hours(25);
    let callback = collect::piped(id).keep(keep).keep_failed(keep);
    huey.enqueue(chord(members).then(callback).id(id.to_string()))?;
    Ok(id)
}

/// Scales an upload to fit a square of `size` pixels. A second run writes the same file.
#[task(retries = 2, retry_delay = "1s", timeout = "1m")]
pub fn resize(ctx: &Context, id: Uuid, size: u32) -> anyhow::Result<Thumbnail> {
    let dir = ctx.state::<Settings>().upload(id);
    let image = image::open(dir.join(ORIGINAL))?.thumbnail(size, size);
    let file = format!("{size}.png");
    image.save(dir.join(&file))?;
    Ok(Thumbnail { file, width: image.width(), height: image.height() })
}

/// The chord's callback. The webhook is a follow-up, so its failure cannot change this result.
#[task]
pub fn collect(ctx: &Context, thumbnails: Vec<Thumbnail>, id: Uuid) -> huey::Result<Album> {
    let album = Album { id, thumbnails };
    ctx.enqueue(notify::task(album.clone()))?;
    Ok(album)
}
