//! The ledger: a file outside the queue for each round, to which every run appends. A line is one
//! write, so it is whole or absent, and the lines are in the order in which they happened.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use huey::Context;
use huey::storage::{Time, Token};
use serde::{Deserialize, Serialize};

/// Identifies one run of a task. The run also returns it as its result.
pub type Stamp = u64;

/// Which call of which round a task belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tag {
    pub round: u32,
    pub number: u64,
}

impl Tag {
    /// The id for a call that chooses its own.
    pub fn id(self) -> String {
        format!("{}/{}", self.round, self.number)
    }
}

#[derive(Serialize, Deserialize)]
enum Line {
    Start(Run),
    End(Stamp),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Run {
    pub stamp: Stamp,
    pub id: String,
    pub task: String,
    pub tag: Tag,
    pub attempt: u32,
    /// Rises when the task is taken from a consumer that is presumed dead.
    pub strikes: u32,
    pub time: Time,
    /// The results that it was given.
    pub inputs: Vec<Stamp>,
    /// The last release writes the same lines without this field.
    #[serde(default)]
    pub is_current_build: bool,
    /// The numbers of the ledger lines on which the run started and ended.
    #[serde(skip)]
    pub lines: (usize, Option<usize>),
}

fn name(round: u32) -> String {
    format!("ledger {round}")
}

fn append(round: u32, line: &Line) {
    let text = serde_json::to_string(line).expect("a line is plain data") + "\n";
    let file = File::options().append(true).create(true).open(name(round));
    file.and_then(|mut file| file.write_all(text.as_bytes())).expect("the ledger can be written");
}

/// Notes that a run has started, in the ledger of the current directory.
pub fn start(ctx: &Context, tag: Tag, inputs: Vec<Stamp>) -> Stamp {
    start_as(ctx, ctx.id().to_string(), huey::internal::util::strikes(ctx), tag, inputs)
}

/// The same for an item of a batch, whose context knows only the first item's id and strikes.
pub fn start_item(ctx: &Context, tag: Tag) -> Stamp {
    start_as(ctx, tag.id(), 0, tag, Vec::new())
}

fn start_as(ctx: &Context, id: String, strikes: u32, tag: Tag, inputs: Vec<Stamp>) -> Stamp {
    let (stamp, task) = (Token::fresh().bits(), ctx.name().into());
    let (attempt, time, lines) = (ctx.attempt(), Time::now(), (0, None));
    let run =
        Run { stamp, id, task, tag, attempt, strikes, time, inputs, is_current_build: true, lines };
    append(tag.round, &Line::Start(run));
    stamp
}

pub fn end(tag: Tag, stamp: Stamp) -> Stamp {
    append(tag.round, &Line::End(stamp));
    stamp
}

/// A round's runs, in the order of their starts.
pub fn read(directory: &Path, round: u32) -> Result<Vec<Run>> {
    let (mut runs, mut positions) = (Vec::new(), HashMap::new());
    let text = fs::read_to_string(directory.join(name(round)))?;
    // A run that was presumed dead may be writing the last line now.
    for (number, line) in text.split_inclusive('\n').filter(|it| it.ends_with('\n')).enumerate() {
        match serde_json::from_str(line)? {
            Line::Start(run) => {
                positions.insert(run.stamp, runs.len());
                runs.push(Run { lines: (number, None), ..run });
            }
            Line::End(stamp) => runs[positions[&stamp]].lines.1 = Some(number),
        }
    }
    Ok(runs)
}
