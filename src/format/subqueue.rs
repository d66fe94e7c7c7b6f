//! The names of queues in the storage. Beside each queue that users know there can be *subqueues*,
//! which only some consumers claim from:
//!
//! - `QUEUE␟TASK␟READERS` holds tasks that a consumer could not run and has set aside.
//! - `QUEUE␟␟CONSUMER` holds the copies of broadcasts for one consumer.

/// No queue or task has a control character in its name, so a subqueue cannot clash with a queue.
const SEPARATOR: char = '\u{1f}';
/// Each part is cut to this length, so that the name stays within the storage's limit.
const MAX_PART_BYTES: usize = 300;

/// The name of a queue or a subqueue, taken apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Subqueue<'a> {
    /// The queue as users know it.
    pub queue: &'a str,
    pub kind: SubqueueKind<'a>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SubqueueKind<'a> {
    /// The queue itself.
    Main,
    /// `refused_by` lists, with dots between them, the builds that know the task but could not read
    /// these messages.
    SetAside {
        task: &'a str,
        refused_by: &'a str,
    },
    Broadcast {
        consumer: &'a str,
    },
}

impl<'a> Subqueue<'a> {
    pub fn parse(name: &'a str) -> Self {
        if !name.bytes().any(|byte| byte == SEPARATOR as u8) {
            return Self { queue: name, kind: SubqueueKind::Main };
        }
        let mut parts = name.splitn(3, SEPARATOR);
        let queue = parts.next().unwrap_or(name);
        let kind = match (parts.next(), parts.next().unwrap_or("")) {
            (None, _) => SubqueueKind::Main,
            (Some(""), consumer) => SubqueueKind::Broadcast { consumer },
            (Some(task), refused_by) => SubqueueKind::SetAside { task, refused_by },
        };
        Self { queue, kind }
    }

    pub fn name_for_broadcasts(queue: &str, consumer: &str) -> String {
        format!("{queue}{SEPARATOR}{SEPARATOR}{consumer}")
    }

    pub fn name_for_set_aside(queue: &str, task: &str, refused_by: &str) -> String {
        let [queue, task, refused_by] =
            [queue, task, refused_by].map(|part| &part[..part.floor_char_boundary(MAX_PART_BYTES)]);
        let task = task.replace(SEPARATOR, "?");
        format!("{queue}{SEPARATOR}{task}{SEPARATOR}{refused_by}")
    }

    /// The name of the tasks that were set aside here, if that is what this subqueue is for.
    pub fn set_aside_task(&self) -> Option<&'a str> {
        match self.kind {
            SubqueueKind::SetAside { task, .. } => Some(task),
            _ => None,
        }
    }

    /// The consumer whose broadcasts are here, if that is what this subqueue is for.
    pub fn recipient(&self) -> Option<&'a str> {
        match self.kind {
            SubqueueKind::Broadcast { consumer } => Some(consumer),
            _ => None,
        }
    }
}
