//! Upgrades in the middle of a round, as docs/upgrading.md says to: the consumers of the last release are stopped, and
//! `migrate` runs while today's producers and consumers go on.

use anyhow::{Result, ensure};
use huey::Huey;
use huey::internal::Core;
use huey::storage::Format;
use rustix::process::Signal;

use crate::fleet::{AUDITOR, Fleet, current_program};
use crate::retrying::persistently;

pub fn upgrade(fleet: &Fleet, huey: &Huey) -> Result<()> {
    let format = || persistently(|| huey.client().storage().format());
    ensure!(format()?.version() == 1, "the release has not set the storage up");
    let mut released = std::mem::take(&mut *fleet.released.lock().expect("no fault has panicked"));
    released.iter().for_each(|consumer| consumer.signal(Signal::TERM));
    released.iter_mut().for_each(|consumer| _ = consumer.exit());

    // A fault can interrupt it, and then it is run again.
    persistently(|| {
        let output = fleet.command(&current_program(), AUDITOR).arg("migrate").output()?;
        ensure!(output.status.success(), "migrate: {}", String::from_utf8_lossy(&output.stderr));
        Ok(())
    })?;
    let newest = Format::Current(if fleet.server.is_some() { 2 } else { 1 });
    ensure!(format()? == newest, "migrate has not upgraded the storage");
    Ok(())
}
