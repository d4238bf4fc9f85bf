//! `schedctl console`.

use anyhow::Result;
use sched_client::proto::Empty;
use serde_json::json;

use crate::output::{self, text};
use crate::session::Session;

pub async fn run(session: &Session) -> Result<()> {
    let config = session.config()?;
    let link = session.changer()?.create_console_link(Empty {}).await?;
    // The link must lead to a node that is up, by a name that works from here.
    let nodes = session.admin()?.get_cluster(Empty {}).await?.nodes;
    let is_up = |endpoint: &&String| {
        nodes.iter().any(|node| node.address == **endpoint && node.role != "unreachable")
    };
    let endpoint = config.endpoints.iter().find(is_up).unwrap_or(&config.endpoints[0]);
    let url = format!("{}://{endpoint}{}", if config.ca.is_some() { "https" } else { "http" }, link.path);
    session.show(&json!({"url": url, "expires_at": link.expires_at}), |_| text::line(&url))?;
    if let Some(end) = link.expires_at.filter(|_| !session.json()) {
        output::note(format!("It works once, and expires {}.", text::relative(end)));
    }
    Ok(())
}
