//! Joining calls into pipelines and chords. All of them are one idea: a step waits for some others,
//! and their outcomes fill its first parameter.

use std::fmt;
use std::marker::PhantomData;

use crate::format::codec;
use crate::format::message::{Dependencies, InputShape};
use crate::task::call::{Call, Piped, Target, UntypedCall};
use crate::types::error::Result;
use crate::types::failure::Failure;

/// What can follow a step whose result is an `I`: a [`Piped`] step that takes that result, or a
/// [`Call`] that does without it.
#[diagnostic::on_unimplemented(
    message = "this step cannot follow one whose result is `{I}`",
    label = "its first parameter must be `{I}`"
)]
pub trait Next<I> {
    /// The result of this step.
    type Output;

    #[doc(hidden)]
    fn after(self, before: Call<I>) -> Call<Self::Output>;
}

impl<I, T> Next<I> for Piped<I, T> {
    type Output = T;

    fn after(self, before: Call<I>) -> Call<T> {
        Call::of(join([before.untyped], self.untyped, InputShape::Value))
    }
}

impl<I, T> Next<I> for Call<T> {
    type Output = T;

    fn after(self, before: Call<I>) -> Self {
        Self::of(join([before.untyped], self.untyped, InputShape::Nothing))
    }
}

impl<T> Call<T> {
    /// Runs `next` once this has completed. If this ends in any other way, `next` ends too, with
    /// [`FailureKind::Upstream`](crate::FailureKind::Upstream).
    pub fn then<N: Next<T>>(self, next: N) -> Call<N::Output> {
        next.after(self)
    }

    /// Runs `handler` with the failure if this ends without a result, after any retries. In a
    /// pipeline that covers every step so far. The call's own outcome stays what it was.
    pub fn on_error<U>(self, handler: Piped<Failure, U>) -> Self {
        let main = self.untyped.main;
        Self::of(UntypedCall { main, ..join([self.untyped], handler.untyped, InputShape::Failure) })
    }
}

/// Calls that run side by side, waiting for a callback. See [`chord`].
#[must_use = "a chord needs a callback: `then` or `then_results`"]
pub struct Chord<T> {
    members: Vec<UntypedCall>,
    result: PhantomData<fn() -> T>,
}

/// Runs `members` side by side, and then one callback when all have ended, however they end.
/// A member may be a pipeline or another chord.
pub fn chord<T>(members: impl IntoIterator<Item = Call<T>>) -> Chord<T> {
    Chord { members: members.into_iter().map(|call| call.untyped).collect(), result: PhantomData }
}

impl<T> Chord<T> {
    /// The callback takes the members' results in order, and fails without running if one has none.
    pub fn then<U>(self, callback: Piped<Vec<T>, U>) -> Call<U> {
        Call::of(join(self.members, callback.untyped, InputShape::Values))
    }

    /// The callback takes each member's outcome in order, and always runs.
    pub fn then_results<U>(self, callback: Piped<Vec<Result<T, Failure>>, U>) -> Call<U> {
        Call::of(join(self.members, callback.untyped, InputShape::Results))
    }
}

impl<T> fmt::Debug for Chord<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chord").field("members", &self.members.len()).finish()
    }
}

/// Has the steps of `next` that wait for nothing wait for each of `before`.
fn join(
    before: impl IntoIterator<Item = UntypedCall>,
    mut next: UntypedCall,
    shape: InputShape,
) -> UntypedCall {
    let (mut steps, mut ends) = (Vec::new(), Vec::new());
    for mut untyped in before {
        ends.push(steps.len() + untyped.main);
        if steps.is_empty() { steps = untyped.steps } else { steps.append(&mut untyped.steps) }
    }
    let start = steps.len();
    for (at, step) in
        next.steps.iter_mut().enumerate().filter(|(_, step)| step.dependencies.is_none())
    {
        for (index, &end) in ends.iter().enumerate() {
            steps[end].dependents.push((start + at - end, index));
        }
        if !ends.is_empty() {
            step.dependencies = Some(Dependencies { count: ends.len(), shape, read: false });
        } else if let (Target::Linked(signature), Ok(rest)) = (&step.target, &step.arguments) {
            step.arguments = codec::with_first(signature.parameters, b"[]", rest);
        }
    }
    steps.append(&mut next.steps);
    UntypedCall { steps, main: start + next.main }
}
