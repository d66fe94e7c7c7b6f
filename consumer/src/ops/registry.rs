//! The tasks that are compiled into this program. Nothing here reads the storage.

use huey::internal::Core;
use huey::{Huey, Options, Result};

/// What the code declares about a task.
pub(crate) struct Declaration {
    pub parameters: &'static [&'static str],
    /// The task's own options, combined with the instance's defaults.
    pub options: Options,
    pub queue: String,
}

/// Returns the names of this program's tasks, sorted.
pub(crate) fn names(huey: &Huey) -> Vec<&'static str> {
    huey.registry().tasks().iter().map(|task| task.name).collect()
}

/// Returns whether this program has a task with exactly this name or alias.
pub(crate) fn contains(huey: &Huey, name: &str) -> bool {
    huey.registry().get(name).is_some()
}

/// Returns the declaration of the task with exactly this name or alias.
pub(crate) fn declaration(huey: &Huey, name: &str) -> Option<Declaration> {
    let task = huey.registry().get(name)?;
    let options = huey.task_options(task);
    let queue = huey::internal::util::queue_name(&options).to_owned();
    Some(Declaration { parameters: task.parameters, options, queue })
}

/// Expands a name, an alias or a unique suffix, such as `send` for `mail::send`, to the full name.
pub(crate) fn resolve(huey: &Huey, name: &str) -> Result<&'static str> {
    Ok(huey.registry().resolve(name)?.name)
}

/// Returns a task's present name, given that name or an alias. An unknown name stays as it is.
pub(crate) fn current_name<'a>(huey: &Huey, name: &'a str) -> &'a str {
    huey.registry().get(name).map_or(name, |task| task.name)
}
