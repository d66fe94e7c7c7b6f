//! Generates the runner's `Cargo.toml`.
//!
//! The runner is a workspace of its own, so the patches and profiles of the application's workspace
//! are copied into it.

use std::fs;
use std::ops::Range;
use std::path::Path;

use toml::{Table, Value, toml};

use crate::error::Result;
use crate::profiles;
use crate::project::Project;

/// The minor versions of libsqlite3-sys that go with the versions of rusqlite that huey accepts.
const LIBSQLITE3_SYS: Range<u32> = 37..43;

/// Returns the manifest of a runner whose package and executable are called `name`.
pub fn generate(project: &Project, name: &str) -> Result<String> {
    let mut manifest = toml! {
        [package]
        name = name
        edition = "2024"
        publish = false

        [[bin]]
        name = name
        path = "main.rs"

        [workspace]
    };
    manifest.insert("dependencies".into(), dependencies(project)?.into());

    let mut root: Table = fs::read_to_string(project.workspace_root.join("Cargo.toml"))?.parse()?;
    if let Some(mut patches) = root.remove("patch") {
        make_paths_absolute(&mut patches, &project.workspace_root);
        manifest.insert("patch".into(), patches);
    }
    if let Some(Value::Table(given)) = root.get("profile") {
        manifest.insert("profile".into(), profiles::adapt(given, &project.members).into());
    }
    Ok(toml::to_string(&manifest)?)
}

fn dependencies(project: &Project) -> Result<Table> {
    let mut features = vec!["redis", "postgres", "dashboard"];
    if can_link_sqlite(&project.workspace_root)? {
        features.push("sqlite");
    }
    let mut consumer = project.consumer_dependency.clone();
    consumer.insert("features".into(), features.into());

    let path = project.package_directory.to_string_lossy().into_owned();
    let application = toml!(path = path);

    let mut dependencies = Table::new();
    dependencies.insert(project.package.clone(), application.into());
    dependencies.insert("huey-consumer".into(), consumer.into());
    Ok(dependencies)
}

/// A path in `[patch]` is relative to the workspace's root, and the runner is somewhere else.
fn make_paths_absolute(patches: &mut Value, workspace_root: &Path) {
    for (_registry, packages) in patches.as_table_mut().into_iter().flatten() {
        for (_package, patch) in packages.as_table_mut().into_iter().flatten() {
            if let Some(path) = patch.get_mut("path") {
                let absolute = workspace_root.join(path.as_str().unwrap_or_default());
                *path = absolute.to_string_lossy().as_ref().into();
            }
        }
    }
}

/// Returns whether huey's SQLite storage can be added to the workspace's dependencies.
///
/// Cargo allows only one version of libsqlite3-sys in a lock file, even if it is never compiled.
/// sqlx 0.8 puts one there that is too old for huey.
fn can_link_sqlite(workspace_root: &Path) -> Result<bool> {
    let lock: Table = fs::read_to_string(workspace_root.join("Cargo.lock"))?.parse()?;
    let packages = lock.get("package").and_then(Value::as_array).into_iter().flatten();
    Ok(packages.filter_map(sqlite_minor_version).all(|minor| LIBSQLITE3_SYS.contains(&minor)))
}

/// Returns the minor version of a locked package, if that package is libsqlite3-sys.
fn sqlite_minor_version(package: &Value) -> Option<u32> {
    if package.get("name")?.as_str()? != "libsqlite3-sys" {
        return None;
    }
    package.get("version")?.as_str()?.split('.').nth(1)?.parse().ok()
}
