//! What Cargo knows of the application: its package, its workspace, and where its huey comes from.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;
use toml::{Table, toml};

use crate::Result;

pub struct Project {
    pub workspace: PathBuf,
    pub target: PathBuf,
    pub package: String,
    pub directory: PathBuf,
    /// The package, and the members of the workspace that it depends on.
    pub members: Vec<String>,
    /// How to depend on huey-consumer.
    pub consumer: Table,
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
    workspace_members: Vec<String>,
    workspace_root: PathBuf,
    target_directory: PathBuf,
}

#[derive(Deserialize)]
struct Package {
    id: String,
    name: String,
    version: String,
    source: Option<String>,
    manifest_path: PathBuf,
    targets: Vec<Target>,
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    kind: Option<String>,
}

#[derive(Deserialize)]
struct Target {
    name: String,
    kind: Vec<String>,
}

impl Package {
    fn library(&self) -> Option<&str> {
        let is_library =
            |target: &&Target| target.kind.iter().any(|it| it == "lib" || it == "rlib");
        self.targets.iter().find(is_library).map(|target| target.name.as_str())
    }

    fn directory(&self) -> &Path {
        self.manifest_path.parent().unwrap_or(&self.manifest_path)
    }
}

pub fn cargo() -> Command {
    Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()))
}

impl Project {
    /// Finds the package that `app` starts with, in the workspace around the current directory.
    pub fn find(app: &str) -> Result<Self> {
        let elsewhere = format!("for a machine without one, use `consumer {app} build -o FILE`");
        if !std::env::current_dir()?.ancestors().any(|it| it.join("Cargo.toml").is_file()) {
            return Err(
                format!("run this inside the application's Cargo project; {elsewhere}").into()
            );
        }
        let mut metadata = cargo();
        metadata.args(["metadata", "--format-version", "1", "--filter-platform", "host-tuple"]);
        let output = metadata.stderr(Stdio::inherit()).output();
        let output = output.map_err(|error| format!("this needs Cargo ({error}); {elsewhere}"))?;
        if !output.status.success() {
            return Err("Cargo could not read this project".into());
        }
        let metadata: Metadata = serde_json::from_slice(&output.stdout)?;
        let package = metadata.package(app)?;
        Ok(Self {
            package: package.name.clone(),
            directory: package.directory().into(),
            members: metadata.members_used_by(package),
            consumer: metadata.consumer(&package.name)?,
            workspace: metadata.workspace_root,
            target: metadata.target_directory,
        })
    }
}

impl Metadata {
    fn members(&self) -> impl Iterator<Item = &Package> {
        self.packages.iter().filter(|package| self.workspace_members.contains(&package.id))
    }

    fn members_used_by(&self, application: &Package) -> Vec<String> {
        let (mut names, mut unvisited) = (Vec::new(), vec![application]);
        while let Some(package) = unvisited.pop() {
            if names.contains(&package.name) {
                continue;
            }
            names.push(package.name.clone());
            let linked = package.dependencies.iter().filter(|it| it.kind.as_deref() != Some("dev"));
            unvisited.extend(
                linked.filter_map(|it| self.members().find(|member| member.name == it.name)),
            );
        }
        names
    }

    fn package(&self, app: &str) -> Result<&Package> {
        let wanted = app.split("::").next().unwrap_or(app);
        if let Some(package) = self.members().find(|package| package.library() == Some(wanted)) {
            return Ok(package);
        }
        let named = self.members().find(|package| package.name.replace('-', "_") == wanted);
        if let Some(package) = named.filter(|package| package.library().is_none()) {
            return Err(format!(
                "package {} has no library to link; move the tasks to src/lib.rs, or make its own \
                 binary the consumer:\n\n    fn main() -> std::process::ExitCode {{\n        \
                 huey_consumer::main!({})\n    }}\n",
                package.name,
                app.replacen(wanted, "crate", 1),
            )
            .into());
        }
        let libraries: Vec<_> = self.members().filter_map(Package::library).collect();
        let others = if libraries.is_empty() { "none".into() } else { libraries.join(", ") };
        Err(format!("this project has no library {wanted}; it has {others}").into())
    }

    /// From the same source as the application's huey, or the two would not share their types.
    fn consumer(&self, application: &str) -> Result<Table> {
        let named = |name| self.packages.iter().find(|package| package.name == name);
        let linked = named("huey-consumer");
        let Some(package) = linked.or(named("huey-rs")) else {
            return Err(format!("{application} does not depend on huey-rs").into());
        };
        let version = format!("={}", package.version);
        let Some((kind, location)) = package.source.as_deref().and_then(|it| it.split_once('+'))
        else {
            let beside = package.directory().join(if linked.is_some() { "" } else { "consumer" });
            let path = beside.to_string_lossy().into_owned();
            return Ok(if beside.join("Cargo.toml").is_file() {
                toml!(path = path)
            } else {
                toml!(version = version)
            });
        };
        if kind == "git" {
            let location = location.split('#').next().unwrap_or(location);
            let (url, reference) = location.split_once('?').unwrap_or((location, ""));
            let mut dependency = toml!(git = url);
            let reference = form_urlencoded::parse(reference.as_bytes()).into_owned();
            dependency.extend(reference.map(|(key, value)| (key, value.into())));
            return Ok(dependency);
        }
        let mut dependency = toml!(version = version);
        if !location.contains("crates.io") {
            let index =
                if kind == "sparse" { format!("sparse+{location}") } else { location.into() };
            dependency.insert("registry-index".into(), index.into());
        }
        Ok(dependency)
    }
}
