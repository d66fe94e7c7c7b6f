//! The checks of ordered keys and of tenants.

use huey::{BlockedKey, Tenant};

use super::finding::{Check, Finding};
use crate::human::{counted, number};

/// How many keys a finding names.
const MAX_NAMED: usize = 3;

/// A halted key stays so until an operator acts, which makes it a problem.
pub(super) fn halted_keys(blocked: &[BlockedKey]) -> Vec<Finding> {
    let halted = Vec::from_iter(blocked.iter().filter(|key| key.halted));
    let problem = |description| {
        let detail = format!("a final failure has halted {description}");
        let remedy = "use `blocked retry` or `blocked skip` on each; `blocked` lists them";
        Finding::problem(Check::Order, detail, remedy)
    };
    Vec::from_iter(describe(&halted).map(problem))
}

pub(super) fn describe_retrying_keys(blocked: &[BlockedKey]) -> String {
    match describe(&Vec::from_iter(blocked)) {
        Some(description) => format!("no key is halted; a retry holds up {description}"),
        None => "no key is blocked".into(),
    }
}

fn describe(keys: &[&BlockedKey]) -> Option<String> {
    let name = |key: &&BlockedKey| format!("{} for {}", key.sequence, key.key);
    let names = keys.iter().take(MAX_NAMED).map(name).reduce(|all, next| all + ", " + &next)?;
    let more = if keys.len() > MAX_NAMED { ", .." } else { "" };
    let waiting = counted(keys.iter().map(|key| key.waiting).sum(), "waiting task");
    Some(format!("{} with {waiting} ({names}{more})", counted(keys.len() as u64, "ordered key")))
}

pub(super) fn describe_tenants(tenants: &[Tenant]) -> String {
    let backlog = |tenant: &Tenant| format!("{} for {}", number(tenant.pending), tenant.key);
    let busy = tenants.iter().filter(|tenant| tenant.pending > 0);
    match busy.take(MAX_NAMED).map(backlog).reduce(|all, next| all + ", " + &next) {
        Some(largest) => format!("the largest backlogs are {largest}"),
        None => "none has pending tasks".into(),
    }
}
