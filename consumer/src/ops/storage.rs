//! Operations on a storage as a whole.

use huey::internal::Core;
pub(crate) use huey::internal::{Copied, Resigned};
pub(crate) use huey::storage::Format;
use huey::storage::{self, Storage, Time};
use huey::{Error, Huey, Result};

use super::progress::OnProgress;

fn backend(huey: &Huey) -> &dyn Storage {
    huey.client().storage()
}

/// Returns the name by which messages refer to the storage.
pub(crate) fn name(huey: &Huey) -> String {
    backend(huey).to_string()
}

/// Returns a URL with its password hidden.
pub(crate) fn redact_url(url: &str) -> String {
    storage::redact(url)
}

/// Reads the storage's clock.
pub(crate) fn time(huey: &Huey) -> Result<Time, storage::Error> {
    huey.client().time()
}

/// Returns the storage's warnings about how its server is set up.
pub(crate) fn warnings(huey: &Huey) -> Vec<String> {
    backend(huey).warnings()
}

/// Returns the SQL that sets up or upgrades a database. It does not connect to the database.
pub(crate) fn schema(huey: &Huey) -> Result<String> {
    let storage = backend(huey);
    match storage.sql() {
        Some(sql) => Ok(sql.set_up()),
        None => Err(Error::Invalid(format!("{storage} is not an SQL database, and has no schema"))),
    }
}

/// Sets up the storage, even if its URL has `?ddl=off`, and brings it to the latest format.
pub(crate) fn migrate(huey: &Huey, on_progress: OnProgress<'_>) -> Result<()> {
    huey.migrate()?;
    huey.upgrade(&mut |step, done, total| on_progress(step, done, Some(total)))
}

/// Reads the version of the stored data.
pub(crate) fn format(huey: &Huey) -> Result<Format> {
    Ok(huey.client().read(|storage| storage.format())?)
}

/// Makes a damaged file storage usable again, and returns sentences that say what was lost.
pub(crate) fn repair(huey: &Huey) -> Result<Vec<String>> {
    let storage = backend(huey);
    match storage.repair() {
        Some(report) => Ok(report?),
        None => {
            Err(Error::Invalid(format!("only a file:// storage can be repaired, not {storage}")))
        }
    }
}

/// Signs everything that is stored with the instance's first secret.
pub(crate) fn resign(huey: &Huey, on_progress: OnProgress<'_>) -> Result<Resigned> {
    huey.resign(on_progress)
}

/// Copies the instance's data to the storage at `url`, and verifies the copy.
pub(crate) fn copy_to(huey: &Huey, url: &str, on_progress: OnProgress<'_>) -> Result<Copied> {
    if url.to_lowercase().starts_with("memory:") {
        let message = "a copy in memory:// would be gone when this command ends";
        return Err(Error::Invalid(message.into()));
    }
    huey.copy_to(url, on_progress)
}
