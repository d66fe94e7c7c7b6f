//! The flags that say where RedBeat's schedule is.

use std::time::Duration;

use huey::RedBeat;

use super::values::{Url, positive_duration, switch, trimmed, variable};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "RedBeat")]
#[group(id = "huey_redbeat")]
pub(super) struct Flags {
    /// Also fire the entries that Celery RedBeat keeps in this Redis
    #[arg(long, value_name = "URL", env = variable("HUEY_REDBEAT"), hide_env_values = true)]
    redbeat: Option<Url>,
    /// RedBeat's key prefix
    #[arg(long, value_name = "PREFIX", env = variable("HUEY_REDBEAT_PREFIX"), default_value = "redbeat:", value_parser = trimmed(str::parse::<String>))]
    redbeat_prefix: String,
    /// The zone of its crontabs: Celery's timezone
    #[arg(long, value_name = "ZONE", env = variable("HUEY_REDBEAT_TZ"), default_value = "UTC", allow_hyphen_values = true)]
    redbeat_tz: String,
    /// How long after the last scheduler here has died a Celery beat can take over
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = positive_duration)]
    redbeat_lock_timeout: Duration,
    /// How long connecting to it, and each call, may take
    #[arg(long, value_name = "SECONDS", default_value = "5", value_parser = positive_duration)]
    redbeat_timeout: Duration,
    /// Accept its entries, which are not signed, although the instance has a secret
    #[arg(long, env = variable("HUEY_REDBEAT_TRUSTED"), value_parser = switch())]
    redbeat_trusted: bool,
    /// Its priorities are for RabbitMQ, where the highest runs first, not for Redis, where 0 does
    #[arg(long, env = variable("HUEY_REDBEAT_RABBITMQ"), value_parser = switch())]
    redbeat_rabbitmq: bool,
}

impl Flags {
    pub fn redbeat(&self) -> Option<RedBeat> {
        let redbeat = RedBeat::new(Url::given(&self.redbeat)?);
        let redbeat =
            redbeat.prefix(&self.redbeat_prefix).tz(&self.redbeat_tz).trusted(self.redbeat_trusted);
        let redbeat = redbeat.rabbitmq(self.redbeat_rabbitmq);
        Some(redbeat.lock_timeout(self.redbeat_lock_timeout).timeout(self.redbeat_timeout))
    }
}
