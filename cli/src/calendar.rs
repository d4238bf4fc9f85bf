//! `schedctl calendar`.

use anyhow::Result;
use sched_client::proto::{Calendar, DeleteCalendarRequest, ListSharedRequest};

use crate::listing::{Row, Watch};
use crate::output::{Consent, Table, text};
use crate::session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List calendars; `export` shows their dates
    #[command(alias = "ls")]
    List(Watch),
    /// Delete a calendar that no job names
    #[command(alias = "rm")]
    Delete {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let namespace = session.namespace()?;
    match command {
        Command::List(watch) => {
            let fetch = async |cursor, limit| {
                let request = ListSharedRequest { namespace: namespace.clone(), cursor, limit };
                let page = session.admin()?.list_calendars(request).await?;
                Ok((page.calendars, page.next_cursor))
            };
            watch.list(session.output, None, fetch).await
        }
        Command::Delete { name, consent } => {
            consent.ask(&format!("Delete calendar {name}?"))?;
            let request = DeleteCalendarRequest { namespace, calendar: name.clone() };
            let reply = session.changer()?.delete_calendar(request).await?;
            session.show(&reply, |_| format!("Deleted calendar {}.", text::line(&name)))
        }
    }
}

impl Row for Calendar {
    const NONE: &str = "No calendars. Define one under `calendars:` in a job file.";
    const FIELDS: &str = "namespace name weekdays holidays extra_days";

    fn table(calendars: &[Calendar]) -> Table {
        let row = |calendar: &Calendar| {
            [
                text::qualified(&calendar.namespace, &calendar.name).into(),
                calendar.weekdays.join(",").into(),
                calendar.holidays.into(),
                calendar.extra_days.into(),
            ]
        };
        Table::of(["CALENDAR", "WEEKDAYS", "HOLIDAYS", "EXTRA DAYS"], calendars.iter().map(row))
    }
}
