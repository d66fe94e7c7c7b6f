//! The runner: a package under `target/` whose `main` is `huey_consumer::main!(APP)`. It shares
//! the workspace's lock file, patches, profiles and build directory.

use std::fs::{self, File};
use std::io::{BufRead, IsTerminal};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde_json::Value as Json;
use toml::{Table, Value, toml};

use crate::project::{Project, cargo};
use crate::{Result, profiles};

/// The minor versions of libsqlite3-sys that go with the versions of rusqlite that huey accepts.
const LIBSQLITE3_SYS: Range<u32> = 37..43;

pub struct Runner {
    app: String,
    directory: PathBuf,
    target: PathBuf,
    /// Held so that consumers started together take turns.
    _lock: File,
}

impl Runner {
    pub fn write(project: &Project, app: &str) -> Result<Self> {
        // Projects may share one build directory, so the name says which this is for.
        let origin = crc32fast::hash(project.directory.as_os_str().as_encoded_bytes());
        let name = format!("consumer-{}-{origin:08x}", app.replace("::", "-"));
        let directory = project.target.join("huey").join(&name);
        fs::create_dir_all(&directory)?;
        let lock = File::create(directory.join("lock"))?;
        lock.lock()?;

        let main = format!(
            "fn main() -> std::process::ExitCode {{\n    huey_consumer::main!({app})\n}}\n"
        );
        update(&directory.join("main.rs"), main.as_bytes())?;
        let is_new = update(&directory.join("Cargo.toml"), manifest(project, &name)?.as_bytes())?;
        // Cargo adds the consumer's own dependencies to the copy, so compare with what was copied.
        let versions = fs::read(project.workspace.join("Cargo.lock"))?;
        if update(&directory.join("workspace.lock"), &versions)? || is_new {
            fs::write(directory.join("Cargo.lock"), versions)?;
        }
        if is_new {
            eprintln!("building a runner for {app}, which takes some minutes the first time");
        }
        Ok(Self { app: app.into(), directory, target: project.target.clone(), _lock: lock })
    }

    /// Builds it, and returns the program.
    pub fn build(self, profile: &str) -> Result<PathBuf> {
        let mut build = cargo();
        build.args([
            "build",
            "--profile",
            profile,
            "--message-format",
            "json-diagnostic-rendered-ansi",
        ]);
        build.arg("--manifest-path").arg(self.directory.join("Cargo.toml"));
        build.arg("--target-dir").arg(&self.target);
        // Else one task's panic would end the consumer.
        build.args(["--config", &format!("profile.{profile}.panic=\"unwind\"")]);
        let is_terminal = std::io::stderr().is_terminal();
        if !is_terminal {
            build.arg("--quiet");
        }
        // Standard input belongs to the command that is about to run.
        let output = build.stdin(Stdio::null()).stderr(Stdio::inherit()).output()?;

        let (mut program, mut wrong_path) = (None, None);
        for message in
            output.stdout.lines().filter_map(|it| serde_json::from_str::<Json>(&it.ok()?).ok())
        {
            let is_runner = message["manifest_path"]
                .as_str()
                .is_some_and(|it| Path::new(it).starts_with(&self.directory));
            let diagnostic = &message["message"];
            if diagnostic["level"] == "error" && is_runner {
                wrong_path = wrong_path.or(Some(summary(diagnostic)));
            } else if diagnostic["level"] == "error" {
                anstream::eprint!("{}", diagnostic["rendered"].as_str().unwrap_or_default());
            } else if is_runner {
                program = message["executable"].as_str().map(PathBuf::from).or(program);
            }
        }
        match (program.filter(|_| output.status.success()), wrong_path) {
            (Some(program), _) => Ok(program),
            (None, Some(why)) => {
                Err(format!("{} must be a public function that returns a Huey: {why}", self.app)
                    .into())
            }
            (None, None) => Err("the application does not build".into()),
        }
    }
}

/// A compiler's error in one line, with the name that it suggests if it has one.
fn summary(diagnostic: &Json) -> String {
    let helps = diagnostic["children"].as_array().into_iter().flatten();
    let similar =
        helps.filter(|help| help["message"].as_str().is_some_and(|it| it.contains("similar")));
    let hint = similar.filter_map(|help| help["spans"][0]["suggested_replacement"].as_str()).next();
    let hint = hint.map(|name| format!(" (did you mean `{name}`?)")).unwrap_or_default();
    format!("{}{hint}", diagnostic["message"].as_str().unwrap_or_default())
}

fn manifest(project: &Project, name: &str) -> Result<String> {
    let (package, path) =
        (project.package.as_str(), project.directory.to_string_lossy().into_owned());
    let mut consumer = project.consumer.clone();
    let mut features = vec!["redis", "postgres", "dashboard"];
    if can_link_sqlite(&project.workspace)? {
        features.push("sqlite");
    }
    consumer.insert("features".into(), features.into());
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
    let dependencies = [(package, toml!(path = path)), ("huey-consumer", consumer)];
    let dependencies: Table =
        dependencies.into_iter().map(|(key, it)| (key.into(), it.into())).collect();
    manifest.insert("dependencies".into(), dependencies.into());

    let mut root: Table = fs::read_to_string(project.workspace.join("Cargo.toml"))?.parse()?;
    let sources = root.get_mut("patch").and_then(Value::as_table_mut).into_iter().flatten();
    let patches = sources.filter_map(|(_, source)| source.as_table_mut()).flatten();
    for path in patches.filter_map(|(_, patch)| patch.get_mut("path")) {
        let absolute = project.workspace.join(path.as_str().unwrap_or_default());
        *path = absolute.to_string_lossy().as_ref().into();
    }
    manifest.extend(root.remove_entry("patch"));
    if let Some(Value::Table(given)) = root.get("profile") {
        manifest.insert("profile".into(), profiles::adapt(given, &project.members).into());
    }
    Ok(toml::to_string(&manifest)?)
}

/// Cargo allows one version of libsqlite3-sys in a lock file, even if it is never compiled.
/// sqlx 0.8 puts one there that is too old for huey.
fn can_link_sqlite(workspace: &Path) -> Result<bool> {
    let lock: Table = fs::read_to_string(workspace.join("Cargo.lock"))?.parse()?;
    let packages = lock.get("package").and_then(Value::as_array).into_iter().flatten();
    let minor_version = |package: &Value| {
        package.get("name").filter(|name| name.as_str() == Some("libsqlite3-sys"))?;
        package.get("version")?.as_str()?.split('.').nth(1)?.parse().ok()
    };
    Ok(packages.filter_map(minor_version).all(|minor| LIBSQLITE3_SYS.contains(&minor)))
}

/// Writes a file only if it would change, so that Cargo sees nothing new. Says whether it did.
fn update(path: &Path, contents: &[u8]) -> Result<bool> {
    let is_new = fs::read(path).ok().as_deref() != Some(contents);
    if is_new {
        fs::write(path, contents)?;
    }
    Ok(is_new)
}
