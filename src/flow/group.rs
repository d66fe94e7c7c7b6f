//! Holding a resource group.
//!
//! A group's tasks wait on a gate, which is a line that stays closed while it has any permit. Each
//! hold takes a permit of its own, so a short hold does not end a longer hold when it expires.
//! Consumers check the gate only if the group has a notice, so groups that are not held cost
//! nothing.

use std::time::Duration;

use huey_storage::{Time, Token, Txn};

use crate::client::Client;
use crate::flow::notices::{Notice, Notices, Subject};
use crate::format::keys;
use crate::types::error::Result;

pub(crate) fn group_line(group: &str) -> String {
    [keys::GROUPS, group].concat()
}

/// The transaction that holds a group for `time`, or until it is released.
pub(crate) fn hold(group: &str, time: Option<Duration>) -> Txn {
    let hold_id = Token::fresh().bits();
    let notice = Subject::Group.post(group, Notice::permanent(hold_id as i64), Time::ZERO);
    notice.take(group_line(group), format!("\u{1f}{hold_id}"), time)
}

/// Ends every hold on a group, and says whether there was one.
pub(crate) fn release(client: &Client, group: &str) -> Result<bool> {
    let line = group_line(group);
    let holds = client.holders(&line)?;
    client.apply_all(holds.iter().map(|hold| Txn::new().release(&line, hold)))?;
    client.run_if_immediate();
    Ok(!holds.is_empty())
}

pub(crate) fn is_held(client: &Client, group: &str) -> Result<bool> {
    Ok(!client.holders(&group_line(group))?.is_empty())
}

pub(crate) fn held_groups(client: &Client) -> Result<Vec<String>> {
    let mut held = Vec::new();
    for group in Subject::Group.names(client)? {
        if is_held(client, &group)? {
            held.push(group);
        }
    }
    Ok(held)
}

/// Withdraws the notices of groups that are no longer held.
pub(crate) fn withdraw_ended_holds(client: &Client, notices: &Notices) -> Result<()> {
    let withdraw_if_free =
        |(group, _): (&String, _)| Subject::Group.withdraw(group).if_room(group_line(group), "", 1);
    client.apply_all(notices.about(Subject::Group).map(withdraw_if_free))?;
    Ok(())
}
