//! The workspace's profiles, adapted for the runner.
//!
//! Cargo applies `[profile.NAME.package."*"]` to every package outside the workspace. The
//! application is outside the runner's, so each of its packages gets its own settings back by name.

use toml::{Table, Value, toml};

/// Cargo reports a longer chain of `inherits` as a cycle.
const MAX_INHERITANCE: usize = 32;

pub fn adapt(profiles: &Table, members: &[String]) -> Table {
    let mut adapted = profiles.clone();
    for (name, profile) in &mut adapted {
        let chain = inheritance(profiles, name);
        let for_dependencies = merged(&chain, |profile| profile.get("package")?.get("*"));
        let Some(profile) = profile.as_table_mut().filter(|_| !for_dependencies.is_empty()) else {
            continue;
        };
        let mut own = defaults(chain.first().map_or("dev", |(root, _)| root));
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

type Chain<'a> = Vec<(&'a str, Option<&'a Value>)>;

/// A profile and those that it inherits from, each with its table if it has one. The first is
/// `dev` or `release`.
fn inheritance<'a>(profiles: &'a Table, name: &'a str) -> Chain<'a> {
    let parent = |name: &&'a str| match *name {
        "test" => Some("dev"),
        "bench" => Some("release"),
        name => profiles.get(name)?.get("inherits")?.as_str(),
    };
    let names = std::iter::successors(Some(name), parent).take(MAX_INHERITANCE);
    let mut chain: Chain<'_> = names.map(|name| (name, profiles.get(name))).collect();
    chain.reverse();
    chain
}

/// One table of each profile in a chain, with later values in the place of earlier ones.
fn merged<'a>(chain: &Chain<'a>, table: impl Fn(&'a Value) -> Option<&'a Value>) -> Table {
    chain
        .iter()
        .filter_map(|(_, profile)| table((*profile)?)?.as_table().cloned())
        .flatten()
        .collect()
}

/// Cargo's defaults for the settings that a package can override.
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
