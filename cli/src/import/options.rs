//! The options that every importer takes.

use anyhow::{Context, Result, anyhow};
use sched_core::job::Zone;

#[derive(clap::Args)]
pub struct Options {
    /// The zone in which the old scheduler ran, for jobs that name none; by default, this machine's
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    timezone: Option<Zone>,
    /// The app of every job
    #[arg(long)]
    pub app: Option<String>,
    /// Import every job paused, and label those that were running cutover=resume
    #[arg(long)]
    pub paused: bool,
    /// Fire no schedule before this time, at which the old scheduler is to be stopped
    #[arg(long, value_name = "TIME")]
    pub starts: Option<String>,
    /// Turn the jobs' mail addresses into alert channels on this server, such as smtp://mail.example.com
    #[arg(long, value_name = "URL", requires = "mail_from")]
    pub smtp: Option<String>,
    /// The sender of those alerts
    #[arg(long, value_name = "ADDRESS", requires = "smtp")]
    pub mail_from: Option<String>,
    /// Copy commands and parameters even if they seem to hold a password
    #[arg(long)]
    pub keep_secrets: bool,
}

impl Options {
    /// The zone, and where it came from.
    pub fn zone(&self) -> Result<(Zone, &'static str)> {
        if let Some(zone) = &self.timezone {
            return Ok((zone.clone(), "from --timezone"));
        }
        let system = jiff::tz::TimeZone::try_system().ok();
        let name = system.as_ref().and_then(|zone| zone.iana_name());
        let name = name.context("this machine's time zone has no name; give --timezone")?;
        let zone = name.parse().map_err(|cause| anyhow!("{cause}; give --timezone"))?;
        Ok((zone, "this machine's zone; if the old scheduler had another, give --timezone"))
    }
}
