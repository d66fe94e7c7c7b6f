//! A stacked bar chart of task outcomes over time, drawn in SVG.

use huey::statistics::{Activity, Outcome, Period};
use maud::{Markup, html};

use crate::human::{number, relative, time};

/// Returns the top of the y axis: the smallest of 2, 4, 6, 8, 10, 20, 40 and so on that fits the
/// tallest bar. These are even, so that the label halfway up is a whole number.
fn axis_top(tallest: u64) -> u64 {
    let step = 2 * 10_u64.pow((tallest.max(2) - 1).ilog10());
    tallest.max(1).div_ceil(step).saturating_mul(step)
}

fn count(period: &Period, outcome: &Outcome) -> u64 {
    period.outcomes.get(outcome).copied().unwrap_or(0)
}

fn total(period: &Period, outcomes: &[Outcome]) -> u64 {
    outcomes.iter().map(|outcome| count(period, outcome)).sum()
}

/// Draws one bar for each period, with `outcomes` stacked from the bottom up.
pub(super) fn chart(title: &str, activity: &Activity, outcomes: &[Outcome]) -> Markup {
    let periods = &activity.periods;
    let top = axis_top(periods.iter().map(|period| total(period, outcomes)).max().unwrap_or(0));
    let scaled = |count: u64| count as f64 * 100.0 / top as f64;
    let unit = if activity.period_seconds == 60 { "a minute" } else { "an hour" };
    html! {
        figure.card.chart {
            figcaption {
                h2 { (title) " " span.faint { (unit) } }
                @for outcome in outcomes {
                    span class={ "key " (outcome.name()) } { (number(activity.total.count(*outcome))) " " (outcome.name()) }
                }
            }
            div.scale { span { (number(top)) } span { (number(top / 2)) } span { "0" } }
            svg viewBox={ "0 0 " (periods.len()) " 100" } preserveAspectRatio="none" role="img" aria-label={ (title) " " (unit) } {
                path d={ "M0 0H" (periods.len()) "M0 50H" (periods.len()) "M0 100H" (periods.len()) } {}
                @for (x, period) in periods.iter().enumerate() {
                    @for (layer, outcome) in outcomes.iter().enumerate().filter(|(_, outcome)| count(period, outcome) > 0) {
                        rect class=(outcome.name()) x={ (x) ".12" } width=".76"
                            y=(format!("{:.1}", 100.0 - scaled(total(period, &outcomes[..=layer])).max(1.0)))
                            height=(format!("{:.1}", scaled(count(period, outcome)).max(1.0))) {
                            title { (number(count(period, outcome))) " " (outcome.name()) ", from " (time(period.start)) }
                        }
                    }
                }
            }
            div.axis { span { @if let Some(first) = periods.first() { (relative(first.start)) } } span { "now" } }
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_scale_ends_on_a_round_number() {
        assert_eq!([0, 1, 3, 10, 11, 101, 950].map(super::axis_top), [2, 2, 4, 10, 20, 200, 1000]);
    }
}
