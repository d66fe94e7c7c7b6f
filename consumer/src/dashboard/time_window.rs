//! The period that a page's statistics cover, which the `hours` field chooses.

use std::time::Duration;

use maud::{Markup, html};

use super::request::Request;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct TimeWindow {
    label: &'static str,
    hours: u64,
}

impl TimeWindow {
    const HOUR: Self = Self { label: "1 h", hours: 1 };
    const DAY: Self = Self { label: "24 h", hours: 24 };
    const WEEK: Self = Self { label: "7 d", hours: 7 * 24 };
    const ALL: [Self; 3] = [Self::HOUR, Self::DAY, Self::WEEK];

    /// Returns the window that the request asks for. The default is the last hour.
    pub fn of(request: &Request) -> Self {
        let hours = request.field("hours").and_then(|hours| hours.parse().ok());
        Self::ALL.into_iter().find(|window| Some(window.hours) == hours).unwrap_or(Self::HOUR)
    }

    pub fn duration(self) -> Duration {
        Duration::from_secs(self.hours * 3600)
    }

    /// A link to each window, with this one highlighted.
    pub fn tabs(self, request: &Request) -> Markup {
        html! {
            nav.tabs aria-label="How far back" {
                @for window in Self::ALL {
                    a href=(request.url_with(&[("hours", &window.hours.to_string())])) aria-current=[(window == self).then_some("true")] { (window.label) }
                }
            }
        }
    }
}
