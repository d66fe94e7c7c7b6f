//! Adapts the workspace's profiles for the runner.
//!
//! Cargo applies `[profile.NAME.package."*"]` to every package outside the workspace. The
//! application is outside the runner's workspace, so it would be built with the settings that were
//! meant for its dependencies. To undo that, each of its packages gets an override by name.

use toml::{Table, Value, toml};

/// A longer chain of `inherits` is taken to be a cycle, which Cargo will report.
const MAX_INHERITANCE: usize = 32;

/// Returns `profiles` with overrides that give each of `members` its settings in its own workspace.
pub fn adapt(profiles: &Table, members: &[String]) -> Table {
    let mut adapted = profiles.clone();
    for (name, profile) in &mut adapted {
        let chain = inheritance(profiles, name);
        let for_dependencies = merged(&chain, |profile| profile.get("package")?.get("*"));
        let Some(profile) = profile.as_table_mut().filter(|_| !for_dependencies.is_empty()) else {
            continue;
        };
        // Find the profile's own value for each setting that `"*"` overrides.
        let mut own = defaults(chain.first().map_or("dev", |root| root.name));
        own.extend(merged(&chain, Some));
        own.retain(|key, _| for_dependencies.contains_key(key));

        let packages = profile.entry("package").or_insert(Table::new().into());
        let Some(packages) = packages.as_table_mut() else { continue };
        for member in members {
            let mut settings = own.clone();
            settings.extend(merged(&chain, |profile| profile.get("package")?.get(member)));
            packages.insert(member.clone(), settings.into());
        }
    }
    adapted
}

struct Profile<'a> {
    name: &'a str,
    /// `None` for a built-in profile that the manifest does not mention.
    settings: Option<&'a Value>,
}

/// Returns a profile's chain of inheritance, from `dev` or `release` down to the profile itself.
fn inheritance<'a>(profiles: &'a Table, name: &'a str) -> Vec<Profile<'a>> {
    let parent = |name: &&'a str| match *name {
        "test" => Some("dev"),
        "bench" => Some("release"),
        name => profiles.get(name)?.get("inherits")?.as_str(),
    };
    let names = std::iter::successors(Some(name), parent).take(MAX_INHERITANCE);
    let mut chain: Vec<_> =
        names.map(|name| Profile { name, settings: profiles.get(name) }).collect();
    chain.reverse();
    chain
}

/// Merges the table that `select` picks from each profile in a chain. Later values win.
fn merged<'a>(chain: &[Profile<'a>], select: impl Fn(&'a Value) -> Option<&'a Value>) -> Table {
    chain
        .iter()
        .filter_map(|profile| select(profile.settings?)?.as_table().cloned())
        .flatten()
        .collect()
}

/// Returns Cargo's defaults for the settings that a package can override.
fn defaults(root: &str) -> Table {
    let is_dev = root == "dev";
    let (level, units) = if is_dev { (0, 256) } else { (3, 16) };
    toml! {
        opt-level = level
        codegen-units = units
        debug = is_dev
        debug-assertions = is_dev
        overflow-checks = is_dev
        incremental = is_dev
        strip = "none"
    }
}
