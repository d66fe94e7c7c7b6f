//! One request, as a page or a change sees it.

use std::collections::BTreeMap;
use std::sync::Arc;

use huey::{Error, Huey, Result, TaskState};
use maud::{Markup, html};

use super::Dashboard;
use super::pages::Page;
use crate::listing::{self, Selection};

pub(super) type Fields = BTreeMap<String, String>;

/// The fields that choose tasks.
const FILTERS: [&str; 6] = ["state", "task", "queue", "group", "error", "pattern"];

pub(super) struct View {
    dashboard: Arc<Dashboard>,
    pub page: &'static Page,
    fields: Fields,
}

/// The address of a page.
pub(super) fn link<'a>(page: &str, fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    format!("{page}{}{query}", if query.is_empty() { "" } else { "?" })
}

impl View {
    pub fn new(dashboard: Arc<Dashboard>, page: &'static Page, fields: Fields) -> Self {
        Self { dashboard, page, fields }
    }

    pub fn huey(&self) -> &Huey {
        &self.dashboard.huey
    }

    pub fn can_change(&self) -> bool {
        !self.dashboard.is_read_only
    }

    /// A field that was left empty counts as absent.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.fields.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn need(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| Error::Invalid(format!("the field {name:?} is missing")))
    }

    /// This page's address, without the word of what was last done.
    pub fn here(&self) -> String {
        let names = self.fields.keys().filter(|name| !matches!(name.as_str(), "done" | "count"));
        link(self.page.path, names.filter_map(|name| Some((name.as_str(), self.get(name)?))))
    }

    pub fn filters(&self) -> Vec<(&str, &str)> {
        FILTERS.into_iter().filter_map(|name| Some((name, self.get(name)?))).collect()
    }

    /// `usual` are the states that count if none is chosen.
    pub fn selection(&self, usual: &[TaskState]) -> Result<Selection> {
        let [state, task, queue, group, error, pattern] =
            FILTERS.map(|name| self.get(name).map(String::from));
        let state = state.as_deref().map(listing::state).transpose().map_err(Error::Invalid)?;
        let states = state.map_or(usual.into(), |state| vec![state]);
        Ok(Selection { states, queue, task, group, error, pattern, finished_before: None })
    }

    /// A button that makes a change and comes back to this page.
    pub fn button(&self, label: &str, action: &str, fields: &[(&str, &str)]) -> Markup {
        self.button_back(label, action, fields, &self.here())
    }

    pub fn button_back(
        &self,
        label: &str,
        action: &str,
        fields: &[(&str, &str)],
        back: &str,
    ) -> Markup {
        html! {
            @if self.can_change() {
                form method="post" action="act" {
                    @for (name, value) in [("do", action), ("back", back)].iter().chain(fields) {
                        input type="hidden" name=(name) value=(value);
                    }
                    button { (label) }
                }
            }
        }
    }

    /// The same by way of a page that asks first.
    pub fn ask(&self, label: &str, action: &str, fields: &[(&str, &str)]) -> Markup {
        let here = self.here();
        let fields = [("do", action), ("back", &here)].into_iter().chain(fields.iter().copied());
        html! {
            @if self.can_change() {
                a.button.danger href=(link("confirm", fields)) { (label) "…" }
            }
        }
    }

    /// Where a change goes afterwards: one of these pages, whatever the field says.
    pub fn back(&self, more: &[(&str, &str)]) -> String {
        let back = self.get("back").unwrap_or_default();
        let (path, query) = back.split_once('?').unwrap_or((back, ""));
        let page = super::pages::ALL
            .iter()
            .find(|page| page.path == path)
            .unwrap_or(&super::pages::ALL[0]);
        let fields: Vec<_> = form_urlencoded::parse(query.as_bytes()).collect();
        link(
            page.path,
            fields.iter().map(|(name, value)| (&**name, &**value)).chain(more.iter().copied()),
        )
    }
}
