//! The pages. Each is a function from a request to its content.

mod confirm;
mod consumers;
mod failures;
mod figures;
mod flow;
mod overview;
mod schedule;
mod task;
mod tasks;

use maud::Markup;

use super::view::View;

pub(super) struct Page {
    pub path: &'static str,
    pub title: &'static str,
    /// The page that stands for it in the navigation.
    pub tab: &'static str,
    pub render: fn(&View) -> huey::Result<Markup>,
}

pub(super) const ALL: &[Page] = &[
    Page { path: "overview", title: "Overview", tab: "overview", render: overview::render },
    Page { path: "tasks", title: "Tasks", tab: "tasks", render: tasks::render },
    Page { path: "failures", title: "Failures", tab: "failures", render: failures::render },
    Page { path: "figures", title: "Figures", tab: "figures", render: figures::render },
    Page { path: "schedule", title: "Schedule", tab: "schedule", render: schedule::render },
    Page { path: "consumers", title: "Consumers", tab: "consumers", render: consumers::render },
    Page { path: "flow", title: "Locks & limits", tab: "flow", render: flow::render },
    Page { path: "task", title: "Task", tab: "tasks", render: task::render },
    Page { path: "confirm", title: "Confirm", tab: "", render: confirm::render },
];
