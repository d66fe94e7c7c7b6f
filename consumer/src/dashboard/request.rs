//! One request to the dashboard: its page, and the fields of its query string or form.

use std::collections::BTreeMap;

use huey::{Error, Huey, Result, TaskState};

use super::action::Action;
use super::routes::Page;
use crate::ops::selection::{Selection, parse_state};

pub(super) type Fields = BTreeMap<String, String>;

/// The fields that select tasks.
const FILTER_FIELDS: [&str; 6] = ["state", "task", "queue", "group", "error", "pattern"];

pub(super) struct Request {
    pub huey: Huey,
    pub is_read_only: bool,
    pub page: Page,
    pub fields: Fields,
}

impl Request {
    /// Returns a field's trimmed value. A field that was left empty counts as absent.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn required_field(&self, name: &str) -> Result<&str> {
        self.field(name).ok_or_else(|| Error::Invalid(format!("the field {name:?} is missing")))
    }

    /// Returns the action that the `do` field names.
    pub fn action(&self) -> Result<Action> {
        self.required_field("do")?.parse()
    }

    /// Returns the name and value of each filter field that is set.
    pub fn filters(&self) -> Vec<(&str, &str)> {
        FILTER_FIELDS.into_iter().filter_map(|name| Some((name, self.field(name)?))).collect()
    }

    /// Builds a selection from the filter fields. It has `default_states` if `state` is not set.
    pub fn selection(&self, default_states: &[TaskState]) -> Result<Selection> {
        let states = match self.field("state") {
            Some(state) => vec![parse_state(state).map_err(Error::Invalid)?],
            None => default_states.into(),
        };
        let filter = |name| self.field(name).map(String::from);
        Ok(Selection {
            states,
            queue: filter("queue"),
            task: filter("task"),
            group: filter("group"),
            error: filter("error"),
            pattern: filter("pattern"),
            finished_before: None,
        })
    }

    /// Returns this page's URL, without the fields that report the last action.
    pub fn current_url(&self) -> String {
        let names = self.fields.keys().filter(|name| !matches!(name.as_str(), "done" | "count"));
        self.page.url(names.filter_map(|name| Some((name.as_str(), self.field(name)?))))
    }

    /// Returns the URL in the `back` field, with `extra` fields added. The result is always one of
    /// the dashboard's own pages, so that the field cannot redirect the user to another site.
    pub fn return_url(&self, extra: &[(&str, &str)]) -> String {
        let back = self.field("back").unwrap_or_default();
        let (path, query) = back.split_once('?').unwrap_or((back, ""));
        let page = Page::from_path(path).unwrap_or(Page::Overview);
        let fields: Vec<_> = form_urlencoded::parse(query.as_bytes()).collect();
        let fields = fields.iter().map(|(name, value)| (name.as_ref(), value.as_ref()));
        page.url(fields.chain(extra.iter().copied()))
    }
}
