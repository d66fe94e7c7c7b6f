//! Spreading work over the processor's cores.

use std::num::NonZero;
use std::panic::resume_unwind;
use std::thread;

/// More threads than this would take too much from the application's own.
const MAX_THREADS: usize = 4;

/// Returns the result of `work` for each item, in order.
pub(crate) fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    if threads.min(items.len()) < 2 {
        return items.iter().map(work).collect();
    }
    thread::scope(|scope| {
        let work = &work;
        let shares = items.chunks(items.len().div_ceil(threads));
        let running: Vec<_> = shares
            .map(|share| scope.spawn(move || Vec::from_iter(share.iter().map(work))))
            .collect();
        let results = running.into_iter().map(|thread| thread.join());
        results.flat_map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    })
}
