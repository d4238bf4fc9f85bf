//! `schedctl event`.

use anyhow::Result;
use sched_client::proto::PublishRequest;

use crate::arguments::Params;
use crate::session::Session;
use crate::{output, run};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Open a run of each job that has this `on_event`
    Publish {
        name: String,
        #[command(flatten)]
        payload: Params,
        /// Publishing the same name and key again within a day opens nothing
        #[arg(long)]
        key: Option<String>,
        /// Stream the output, and fail unless every run succeeds
        #[arg(long)]
        wait: bool,
    },
}

pub async fn run(Command::Publish { name, payload, key, wait }: Command, session: &Session) -> Result<()> {
    let has_key = key.is_some();
    let request = PublishRequest {
        namespace: session.namespace()?,
        name,
        payload: payload.to_json()?,
        key: key.unwrap_or_default(),
    };
    let opened = session.changer()?.publish_event(request).await?;
    run::report_opened(&opened, wait, session).await?;
    if has_key && !opened.runs.is_empty() && !session.json() {
        output::note(
            "If the key had been published before, these are its earlier runs and nothing new was opened.",
        );
    }
    Ok(())
}
