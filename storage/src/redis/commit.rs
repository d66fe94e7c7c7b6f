//! Sends a commit in the cheapest form that fits it: as pushes, as finishes, or as steps.

use super::finish;
use super::packed::Position;
use super::request::Request;
use super::scripts::Scripts;
use super::wire::{self, Pushes, Words};
use crate::recent_claims::RecentClaims;
use crate::{CommitId, Result, Txn, Verdict, steps};

pub(super) fn commit(
    scripts: &Scripts,
    packed_claims: &RecentClaims<Position>,
    id: CommitId,
    txns: &[Txn],
) -> Result<Vec<Verdict>> {
    let request = Request::new(scripts, id, txns);
    let answer = if let Some(pushes) = Pushes::of(txns, request.token) {
        request.run_push(pushes)?
    } else if let Some(answer) = finish::try_finishes(&request, packed_claims)? {
        answer
    } else {
        packed_claims.forget_those_in(txns);
        send_steps(&request)?
    };
    Ok(steps::verdicts(txns.len(), wire::failures(&answer)?))
}

fn send_steps(request: &Request<'_>) -> Result<Vec<u8>> {
    let steps = steps::plan(request.txns);
    let run = |args: &[&dyn wire::Pack]| request.run_commit(args, &Words::default());
    request.with_commit_args(wire::range_of_moved_ids(&steps), &[&steps], run)
}
