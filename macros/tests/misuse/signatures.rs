use huey::{Context, task};

#[task]
struct NotAFunction;

#[task]
fn borrows(_name: &str) {}

#[task]
fn generic<T>(_value: T) {}

#[task]
fn pattern((_a, _b): (u8, u8)) {}

#[task]
fn context_last(_n: u8, _ctx: &Context) {}

#[task(every = "1m")]
fn periodic_with_arguments(_n: u8) {}

#[task]
fn opaque() -> impl std::fmt::Debug {}

#[task]
unsafe fn dangerous() {}

struct Mailer;

impl Mailer {
    #[task]
    fn method(&self) {}
}

fn main() {}
