//! `schedctl channel`.

use anyhow::Result;
use sched_client::proto::{Channel, DeleteChannelRequest, ListSharedRequest};

use crate::listing::{Row, Watch};
use crate::output::{Cell, Consent, Table, Tone, text};
use crate::session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List channels, and why a last message was not delivered
    #[command(alias = "ls")]
    List(Watch),
    /// Delete a channel that no job names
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
                let page = session.admin()?.list_channels(request).await?;
                Ok((page.channels, page.next_cursor))
            };
            watch.list(session.output, None, fetch).await
        }
        Command::Delete { name, consent } => {
            consent.ask(&format!("Delete channel {name}, and send it no more alerts?"))?;
            let request = DeleteChannelRequest { namespace, channel: name.clone() };
            let reply = session.changer()?.delete_channel(request).await?;
            session.show(&reply, |_| format!("Deleted channel {}.", text::line(&name)))
        }
    }
}

impl Row for Channel {
    const NONE: &str = "No channels. Define one under `channels:` in a job file.";
    const FIELDS: &str = "namespace name kind default delivery_error";

    fn table(channels: &[Channel]) -> Table {
        let row = |channel: &Channel| {
            [
                text::qualified(&channel.namespace, &channel.name).into(),
                (&channel.kind).into(),
                if channel.default { "yes" } else { "no" }.into(),
                Cell::toned(text::brief(channel.delivery_error()), Tone::Warning),
            ]
        };
        Table::of(["CHANNEL", "KIND", "DEFAULT", "UNDELIVERED"], channels.iter().map(row))
    }
}
