//! `schedctl cron`, which computes instants with the same code as the leader.

use anyhow::{Result, anyhow};
use sched_client::proto::Time;
use sched_core::job::{JobSpec, Zone};
use sched_core::schedule::{Timetable, describe};
use sched_core::time::WallTime;

use crate::arguments;
use crate::output::{Table, text};
use crate::session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print an expression's next instants
    Next {
        /// In Quartz, Spring or Unix form; put it in quotes
        #[arg(value_name = "EXPR", allow_hyphen_values = true)]
        expression: String,
        /// An IANA name or an offset
        #[arg(long, value_name = "ZONE", default_value = "UTC", allow_hyphen_values = true, alias = "tz")]
        timezone: Zone,
        /// The time to start after, in that zone unless it has an offset
        #[arg(long, value_name = "TIME", default_value = "now")]
        after: String,
        /// How many
        #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(..=1_000_000))]
        count: u32,
    },
}

pub fn run(Command::Next { expression, timezone, after, count }: Command, session: &Session) -> Result<()> {
    let after = WallTime(arguments::moment("--after", &after, &timezone)?.unix_ms);
    let job = JobSpec { timezone, ..JobSpec::default() }.cron(expression);
    let timetable = Timetable::compile(&job, None).map_err(|error| anyhow!(error.cause))?;
    let instants = timetable.instants_after(after).take(count as usize).map(|time| Time { unix_ms: time.0 });
    session.show(&instants.collect::<Vec<_>>(), |instants| {
        let zone = job.timezone.name();
        let row =
            |time: &Time| [time.into(), text::in_zone(*time, zone).into(), text::relative(*time).into()];
        let table = Table::of(["INSTANT", "LOCAL TIME", "WHEN"], instants.iter().map(row));
        let words = text::line(&describe(&job));
        match instants.len() {
            0 if count > 0 => format!("Fires {words}, but never after {after}."),
            shown if shown < count as usize => format!("Fires {words}.\n\n{table}\nThe schedule ends there."),
            _ => format!("Fires {words}.\n\n{table}"),
        }
    })
}
