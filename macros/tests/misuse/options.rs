use huey::task;

#[task(retrys = 3)]
fn misspelt() {}

#[task(colour = "red")]
fn unknown() {}

#[task(retries = 1, retries = 2)]
fn twice() {}

#[task(retries = "three")]
fn not_a_number() {}

#[task(retry_delay = "soon")]
fn not_a_duration() {}

#[task(name = "")]
fn empty_name() {}

#[task(retries)]
fn no_value() {}

#[task(cron = "0 3 * * *", every = "1h")]
fn two_periods() {}

#[task(tz = "Europe/Berlin")]
fn zone_alone() {}

#[task(every = "10ms")]
fn too_often() {}

#[task(cron = "61 * * * *")]
fn minute() {}

#[task(cron = "0 0 30 2 *")]
fn never() {}

#[task(cron = "@daily", tz = "Europe/Berlni")]
fn misspelt_zone() {}

#[task(unique_by = ["usr"])]
fn keyed(_user: u8) {}

#[task(rate = "10")]
fn no_period() {}

fn main() {
    misspelt();
}
