//! What a claim means: due tasks become ready, lines admit, and then ready tasks are taken.

use super::tables::{Change, Line, START, Spot, Tables};
use crate::{Capacity, Claim, Claimed, Result, State, Stored, Time};

/// Answers `claim`. Also says whether tasks became ready, which other consumers may serve.
pub(super) fn claim(
    tables: &mut dyn Tables,
    now: Time,
    claim: &Claim<'_>,
) -> Result<(Claimed, bool)> {
    let readied = promote(tables, now)? + admit(tables, now)?;
    let mut tasks = Vec::new();
    if tables.value(claim.lease, now)?.is_some() {
        let mut bytes = 0;
        for &(queue, most) in claim.queues {
            let most = most.min(claim.max.min(Claim::MAX) - tasks.len());
            let taken = first(tables, State::Ready, queue, most, |stored| {
                let fits = bytes < claim.max_bytes;
                bytes += stored.task.body.len();
                fits
            })?;
            for mut stored in taken {
                (stored.state, stored.token) = (State::Claimed, claim.token);
                claim.lease.clone_into(&mut stored.place);
                tables.apply(Change::Move(stored.arrival, spot(&stored)))?;
                tasks.push(stored);
            }
        }
    }
    Ok((Claimed { tasks, ..survey(tables, now)? }, readied > 0))
}

/// The answer to a claim that takes nothing.
pub(super) fn survey(tables: &dyn Tables, now: Time) -> Result<Claimed> {
    let scheduled = tables.first_rank(State::Scheduled, "")?.map(Time::from);
    let line = tables.next_line()?.map(|(_, line)| line.wake).filter(|wake| *wake < Time::MAX);
    let next_due = scheduled.into_iter().chain(line).min();
    Ok(Claimed { tasks: Vec::new(), now, next_due, waiting: tables.places(State::Ready)? })
}

fn promote(tables: &mut dyn Tables, now: Time) -> Result<usize> {
    let due = first(tables, State::Scheduled, "", Claim::MAX, |stored| stored.due <= now)?;
    due.iter().try_for_each(|stored| make_ready(tables, stored))?;
    Ok(due.len())
}

fn admit(tables: &mut dyn Tables, now: Time) -> Result<usize> {
    let mut admitted = 0;
    for _ in 0..Claim::MAX {
        let next = tables.next_line()?.filter(|(_, line)| line.wake <= now);
        let Some((name, line)) = next.filter(|_| admitted < Claim::MAX) else { break };
        let free = room(tables, now, &name, line.capacity)?.0.min(Claim::MAX - admitted);
        for stored in first(tables, State::Parked, &name, free, |_| true)? {
            make_ready(tables, &stored)?;
            if line.capacity != Capacity::Gate {
                tables.apply(Change::Permit(&name, &stored.task.id, Some(Time::MAX)))?;
            }
            admitted += 1;
        }
        let wake = room(tables, now, &name, line.capacity)?.1;
        let waited_on = tables.first_rank(State::Parked, &name)?.is_some();
        tables.apply(Change::Line(&name, waited_on.then_some(Line { wake, ..line })))?;
    }
    Ok(admitted)
}

/// How many a line can admit now, and the first time at which it may have room.
fn room(tables: &dyn Tables, now: Time, line: &str, capacity: Capacity) -> Result<(usize, Time)> {
    let (limit, each) = match capacity {
        Capacity::Limit(limit) => (limit as usize, 1),
        Capacity::Gate => (1, usize::MAX),
    };
    let live = tables.permits(line, now, limit)?;
    Ok(match limit - live.len() {
        0 => (0, live.first().map_or(Time::MAX, |(_, expires)| *expires)),
        free => (free * each, now),
    })
}

/// Up to `most` tasks from the head of a place, for as long as `wanted` agrees.
fn first(
    tables: &dyn Tables,
    state: State,
    place: &str,
    most: usize,
    mut wanted: impl FnMut(&Stored) -> bool,
) -> Result<Vec<Stored>> {
    let mut tasks = Vec::new();
    if most > 0 {
        tables.walk(state, place, START, &mut |mut stored| {
            if !wanted(&stored) {
                return false;
            }
            if state != State::Ready {
                // These are only moved, and a thousand large bodies would add up.
                stored.task.body = Vec::new();
            }
            tasks.push(stored);
            tasks.len() < most
        })?;
    }
    Ok(tasks)
}

fn make_ready(tables: &mut dyn Tables, stored: &Stored) -> Result<()> {
    let ready = Spot { state: State::Ready, place: &stored.task.queue, ..spot(stored) };
    tables.apply(Change::Move(stored.arrival, ready))
}

fn spot(stored: &Stored) -> Spot<'_> {
    Spot {
        state: stored.state,
        place: &stored.place,
        queue: &stored.task.queue,
        priority: stored.task.priority,
        due: stored.due,
        token: stored.token,
        strikes: stored.strikes,
    }
}
