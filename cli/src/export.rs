//! `schedctl export`.

use anyhow::Result;
use sched_client::proto::ExportRequest;
use sched_core::job::JobFile;

use crate::session::Session;
use crate::{arguments, output};

#[derive(clap::Args)]
pub struct Args {
    /// Only the jobs with these labels, as in team=data,tier!=test
    #[arg(short = 'l', long, value_parser = arguments::selector)]
    selector: Option<String>,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let request =
        ExportRequest { namespace: session.namespace()?, selector: args.selector.unwrap_or_default() };
    let progress = output::progress("Exporting");
    let reply = session.admin()?.export(request).await?;
    let file: JobFile = serde_json::from_str(&reply.file.unwrap_or_default().text)?;
    drop(progress);
    if reply.redacted {
        output::note("This token may not see secrets, so they are masked: do not apply this file.");
    }
    output::print(session.output.job_file(&file))
}
