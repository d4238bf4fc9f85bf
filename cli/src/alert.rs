//! `schedctl alert`.

use anyhow::Result;
use sched_client::proto::{Alert, ListAlertsRequest, TestAlertRequest};

use crate::listing::{Row, Watch};
use crate::output::{self, Cell, Table, Tone, text};
use crate::session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the alerts that are firing
    #[command(alias = "ls")]
    List(Watch),
    /// Send a test message to a channel, and fail if it is not delivered
    Test { channel: String },
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let namespace = session.namespace()?;
    match command {
        Command::List(watch) => {
            let fetch = async |cursor, limit| {
                let request = ListAlertsRequest { namespace: namespace.clone(), cursor, limit };
                let page = session.admin()?.list_alerts(request).await?;
                Ok((page.alerts, page.next_cursor))
            };
            watch.list(session.output, None, fetch).await
        }
        Command::Test { channel } => {
            let progress = output::progress("Sending");
            let reply = session
                .changer()?
                .test_alert(TestAlertRequest { namespace, channel: channel.clone() })
                .await?;
            drop(progress);
            session.show(&reply, |_| format!("Delivered a test message to {}.", text::line(&channel)))
        }
    }
}

impl Row for Alert {
    const NONE: &str = "No alerts are firing.";
    const FIELDS: &str = "namespace job kind since count run channels delivery_error message";

    fn table(alerts: &[Alert]) -> Table {
        let row = |alert: &Alert| {
            [
                text::qualified(&alert.namespace, &alert.job).into(),
                Cell::toned(&alert.kind, Tone::Bad),
                Cell::maybe(alert.since.map(text::relative)),
                alert.count.into(),
                Cell::maybe(alert.run),
                alert.channels.join(",").into(),
                Cell::toned(text::brief(alert.delivery_error()), Tone::Warning),
                text::brief(&alert.message).into(),
            ]
        };
        Table::of(
            ["JOB", "ALERT", "SINCE", "COUNT", "RUN", "CHANNELS", "UNDELIVERED", "MESSAGE"],
            alerts.iter().map(row),
        )
    }
}
