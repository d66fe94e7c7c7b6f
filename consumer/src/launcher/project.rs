//! What Cargo knows about the application: its package, its workspace, and the source of its huey.

use std::path::{Path, PathBuf};

use cargo_metadata::{DependencyKind, Metadata, MetadataCommand, Package};
use toml::{Table, toml};

use crate::error::Result;

pub struct Project {
    pub workspace_root: PathBuf,
    pub target_directory: PathBuf,
    /// The name of the package that contains APP.
    pub package: String,
    pub package_directory: PathBuf,
    /// The names of that package and of the workspace members that it depends on.
    pub members: Vec<String>,
    /// The entry for huey-consumer in the runner's `[dependencies]`.
    pub consumer_dependency: Table,
}

impl Project {
    /// Finds the package that contains `app`, in the workspace around the current directory.
    pub fn find(app: &str) -> Result<Self> {
        let metadata = read_metadata(app)?;
        let members = metadata.workspace_packages();
        let package = find_package(&members, app)?;
        Ok(Self {
            workspace_root: metadata.workspace_root.clone().into(),
            target_directory: metadata.target_directory.clone().into(),
            package: package.name.to_string(),
            package_directory: directory(package).into(),
            members: members_used_by(&members, package),
            consumer_dependency: consumer_dependency(&metadata, package)?,
        })
    }
}

fn read_metadata(app: &str) -> Result<Metadata> {
    let hint = format!("for a machine without one, use `consumer {app} build -o FILE`");
    if !std::env::current_dir()?.ancestors().any(|it| it.join("Cargo.toml").is_file()) {
        return Err(format!("run this inside the application's Cargo project; {hint}").into());
    }
    let options = ["--filter-platform", "host-tuple"].map(String::from);
    // With `verbose`, Cargo prints its own progress and errors to standard error.
    let metadata = MetadataCommand::new().other_options(options).verbose(true).exec();
    metadata.map_err(|error| match error {
        cargo_metadata::Error::Io(error) => format!("this needs Cargo ({error}); {hint}").into(),
        cargo_metadata::Error::CargoMetadata { .. } => "Cargo could not read this project".into(),
        error => error.into(),
    })
}

fn library_name(package: &Package) -> Option<&str> {
    let library = package.targets.iter().find(|target| target.is_lib() || target.is_rlib())?;
    Some(&library.name)
}

fn directory(package: &Package) -> &Path {
    package.manifest_path.parent().unwrap_or(&package.manifest_path).as_std_path()
}

/// Finds the workspace member whose library is the first segment of `app`.
fn find_package<'a>(members: &[&'a Package], app: &str) -> Result<&'a Package> {
    let wanted = app.split("::").next().unwrap_or(app);
    if let Some(package) = members.iter().find(|package| library_name(package) == Some(wanted)) {
        return Ok(package);
    }
    if let Some(package) = members.iter().find(|package| package.name.replace('-', "_") == wanted)
        && library_name(package).is_none()
    {
        return Err(format!(
            "package {} has no library to link; move the tasks to src/lib.rs, or make its own \
             binary the consumer:\n\n    fn main() -> std::process::ExitCode {{\n        \
             huey_consumer::main!({})\n    }}\n",
            package.name,
            app.replacen(wanted, "crate", 1),
        )
        .into());
    }
    let libraries: Vec<_> = members.iter().filter_map(|package| library_name(package)).collect();
    let others = if libraries.is_empty() { "none".into() } else { libraries.join(", ") };
    Err(format!("this project has no library {wanted}; it has {others}").into())
}

/// Returns the names of `application` and of the members that it depends on, directly or not.
fn members_used_by(members: &[&Package], application: &Package) -> Vec<String> {
    let mut names = Vec::new();
    let mut unvisited = vec![application];
    while let Some(package) = unvisited.pop() {
        let name = package.name.to_string();
        if names.contains(&name) {
            continue;
        }
        names.push(name);
        for dependency in &package.dependencies {
            if dependency.kind != DependencyKind::Development {
                unvisited.extend(members.iter().find(|member| *member.name == dependency.name));
            }
        }
    }
    names
}

/// Builds a dependency on huey-consumer from the same source as the application's huey. With any
/// other source, Cargo would link two copies of huey, whose types do not match.
fn consumer_dependency(metadata: &Metadata, application: &Package) -> Result<Table> {
    let find = |name: &str| metadata.packages.iter().find(|package| *package.name == name);
    let consumer = find("huey-consumer");
    let Some(package) = consumer.or(find("huey-rs")) else {
        return Err(format!("{} does not depend on huey-rs", application.name).into());
    };
    let version = format!("={}", package.version);
    // Cargo writes a source as `KIND+URL`. A path dependency has no source.
    Ok(match package.source.as_ref().and_then(|source| source.repr.split_once('+')) {
        Some(("git", url)) => git_dependency(url),
        Some(("sparse", url)) => registry_dependency(version, &format!("sparse+{url}")),
        Some((_, url)) => registry_dependency(version, url),
        None => {
            let subdirectory = if consumer.is_some() { "" } else { "consumer" };
            path_dependency(version, &directory(package).join(subdirectory))
        }
    })
}

/// `source` has the form `URL?branch=NAME#COMMIT`, where the query may also be a tag, a revision or
/// absent. The commit is left out, because the lock file pins it.
fn git_dependency(source: &str) -> Table {
    let source = source.split('#').next().unwrap_or(source);
    let (url, query) = source.split_once('?').unwrap_or((source, ""));
    let mut dependency = toml!(git = url);
    for (key, value) in form_urlencoded::parse(query.as_bytes()).into_owned() {
        dependency.insert(key, value.into());
    }
    dependency
}

fn registry_dependency(version: String, index: &str) -> Table {
    let mut dependency = toml!(version = version);
    if !index.contains("crates.io") {
        dependency.insert("registry-index".into(), index.into());
    }
    dependency
}

/// Falls back to the published `version` if there is no package in `directory`.
fn path_dependency(version: String, directory: &Path) -> Table {
    if directory.join("Cargo.toml").is_file() {
        let path = directory.to_string_lossy().into_owned();
        toml!(path = path)
    } else {
        toml!(version = version)
    }
}
