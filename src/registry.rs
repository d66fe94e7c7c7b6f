//! The tasks that an instance knows, and finding one by name.

use std::collections::HashMap;
use std::fmt;

use crate::life::Outcome;

use crate::state::BoxFuture;
use crate::{Context, Error, Options, Result};

/// Every task linked into this program.
#[linkme::distributed_slice]
pub static TASKS: [&TaskDef];

/// A function marked `#[task]`. Each has one, as `the_function::DEF`.
pub struct TaskDef(pub(crate) Definition);

/// What `#[task]` knows of a function.
pub struct Definition {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    /// File and line.
    pub source: &'static str,
    pub parameters: &'static [&'static str],
    /// The parameters' types, as written.
    pub types: &'static str,
    pub options: fn() -> Options,
    pub entry: Option<fn() -> crate::Entry>,
    /// Says why a JSON object does not fit the parameters.
    pub check: fn(&[u8]) -> Result<(), String>,
    /// How its codec reads, unless that is JSON.
    pub codec: Option<crate::codec::Reading>,
    pub arguments_json: crate::codec::Convert,
    pub result_json: crate::codec::Convert,
    pub body: Body,
}

#[derive(Clone, Copy)]
pub enum Body {
    Sync(fn(Context) -> Outcome),
    Async(fn(Context) -> BoxFuture<Outcome>),
}

impl TaskDef {
    #[doc(hidden)]
    pub const fn new(definition: Definition) -> Self {
        Self(definition)
    }

    /// The name under which the task is stored.
    pub const fn name(&self) -> &'static str {
        self.0.name
    }
}

impl fmt::Debug for TaskDef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TaskDef").field(&self.0.name).finish()
    }
}

pub struct Registry {
    /// In order of name.
    tasks: Vec<&'static Definition>,
    /// By name and by alias.
    names: HashMap<&'static str, &'static Definition>,
}

impl Registry {
    pub(crate) fn new(tasks: &[&'static TaskDef]) -> Self {
        let mut tasks: Vec<_> = tasks.iter().map(|def| &def.0).collect();
        tasks.sort_by_key(|task| (task.name, task.source));
        tasks.dedup_by(|a, b| std::ptr::eq(*a, *b));
        let names = tasks.iter().flat_map(|&task| task.names().map(move |name| (name, task)));
        Self { names: names.collect(), tasks }
    }

    pub fn tasks(&self) -> &[&'static Definition] {
        &self.tasks
    }

    pub fn get(&self, name: &str) -> Option<&'static Definition> {
        self.names.get(name).copied()
    }

    /// Finds a task by its name, or by an ending of it that is cut at `::` or `.`.
    pub fn resolve(&self, typed: &str) -> Result<&'static Definition> {
        if let Some(task) = self.get(typed) {
            return Ok(task);
        }
        let tasks = || self.tasks.iter().copied();
        let matches: Vec<_> =
            tasks().filter(|task| endings(task.name).any(|it| it == typed)).collect();
        let message = match matches[..] {
            [task] => return Ok(task),
            [] => {
                let likeness = |task: &Definition| {
                    let each = endings(task.name).map(|it| strsim::jaro_winkler(it, typed));
                    each.fold(0.0, f64::max)
                };
                let nearest = tasks().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
                let hint = nearest.filter(|task| likeness(task) > 0.8);
                let hint = hint.map(|task| format!(" (did you mean {:?}?)", task.name));
                format!("task {typed:?} is not in this binary{}", hint.unwrap_or_default())
            }
            _ => {
                let names: Vec<_> = matches.iter().map(|task| task.name).collect();
                format!("{typed:?} could be {}; give more of the name", names.join(" or "))
            }
        };
        Err(Error::Invalid(message))
    }

    /// Whether a consumer can start with these tasks.
    pub fn check(&self) -> Result<()> {
        if self.tasks.is_empty() {
            return Err(Error::Invalid(
                "this program has no task: mark a function #[task], and if that is in another \
                 crate, write `use that_crate as _;` so that it is linked"
                    .into(),
            ));
        }
        for &task in &self.tasks {
            let in_task = |error| Error::Invalid(format!("task {}: {error}", task.name));
            (task.options)().check_for(task.parameters).map_err(in_task)?;
            for name in task.names() {
                if let Some(other) = self.get(name).filter(|other| !std::ptr::eq(*other, task)) {
                    return Err(Error::Invalid(format!(
                        "the tasks at {} and {} are both called {name:?}; give one another `name`",
                        task.source, other.source
                    )));
                }
            }
        }
        Ok(())
    }
}

impl Definition {
    fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.aliases.iter().copied().chain([self.name])
    }
}

fn endings(name: &str) -> impl Iterator<Item = &str> {
    let cuts = name.match_indices("::").chain(name.match_indices("."));
    cuts.map(|(at, cut)| &name[at + cut.len()..]).chain([name])
}
