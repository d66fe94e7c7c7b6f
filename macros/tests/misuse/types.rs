use huey::task;

struct Plain;

#[task]
fn argument(_plain: Plain) {}

#[task]
fn result() -> Plain {
    Plain
}

#[task]
fn error() -> Result<(), Plain> {
    Ok(())
}

#[task]
fn add(a: i64, b: i64) -> i64 {
    a + b
}

#[task]
fn shout(_words: String) {}

fn main() {
    let _ = add::task(1, 2).then(shout::piped());
    let _ = add::task(1, "2");
}
