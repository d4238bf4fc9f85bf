//! `schedctl event`.

use anyhow::Result;
use sched_client::proto::PublishRequest;

use crate::arguments::Params;
use crate::run;
use crate::session::Session;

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
    let request = PublishRequest {
        namespace: session.namespace()?,
        name,
        payload: payload.to_json()?,
        key: key.unwrap_or_default(),
    };
    let opened = session.changer()?.publish_event(request).await?;
    if wait && (session.json() || !opened.runs.is_empty()) {
        return run::await_all(&opened.runs, session).await;
    }
    session.show(&opened, |opened| {
        run::describe_opened(opened, "No job waits for this event, so no run was opened.")
    })
}
