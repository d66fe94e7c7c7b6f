//! The `dashboard` command.

use std::net::SocketAddr;

use huey::Huey;

use super::values::{self, variable};
use crate::{Error, Result};

#[derive(clap::Args)]
pub(super) struct Flags {
    /// A port on loopback, or HOST:PORT. Any address but loopback needs a password
    #[arg(long, value_name = "ADDRESS", env = variable("HUEY_DASHBOARD_LISTEN"), default_value = "127.0.0.1:8642", value_parser = values::address)]
    listen: SocketAddr,

    /// Asked for with any user name, or sent as a bearer token. Other users can read a command
    /// line, so prefer the variable
    #[arg(long, visible_alias = "token", env = variable("HUEY_DASHBOARD_PASSWORD"), hide_env_values = true)]
    password: Option<String>,

    /// The names under which it may be reached, beside localhost and IP addresses
    #[arg(long, value_name = "HOST,..", env = variable("HUEY_DASHBOARD_HOSTS"), value_delimiter = ',')]
    allow_host: Vec<String>,

    /// Show everything, and change nothing
    #[arg(long, env = variable("HUEY_DASHBOARD_READ_ONLY"), value_parser = values::switch())]
    read_only: bool,
}

impl std::fmt::Debug for Flags {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Flags").field("listen", &self.listen).finish_non_exhaustive()
    }
}

impl Flags {
    #[cfg(feature = "dashboard")]
    pub fn run(self, huey: &Huey) -> Result<()> {
        use signal_hook::consts::{SIGINT, SIGTERM};

        let password = self.password.filter(|password| !password.trim().is_empty());
        if password.is_none() && !self.listen.ip().is_loopback() {
            return Err(Error::new(format!(
                "others could reach {}; set HUEY_DASHBOARD_PASSWORD",
                self.listen
            )));
        }
        let dashboard =
            crate::Dashboard::new(huey).read_only(self.read_only).allow_hosts(self.allow_host);
        let dashboard = password.into_iter().fold(dashboard, crate::Dashboard::password);
        let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
        let server = crate::http::Server::start(self.listen, dashboard.router())?;
        super::output::say(format_args!("the dashboard is ready at http://{}/", server.address))?;
        signals.forever().next();
        Ok(())
    }

    #[cfg(not(feature = "dashboard"))]
    pub fn run(self, _: &Huey) -> Result<()> {
        Err(Error::new("the dashboard needs the \"dashboard\" feature of huey-consumer"))
    }
}
