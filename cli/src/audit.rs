//! `schedctl audit`.

use std::num::NonZeroUsize;

use anyhow::Result;
use sched_client::proto::{AuditEntry, ListAuditRequest};

use crate::arguments::Period;
use crate::listing::{Row, Watch};
use crate::output::{Cell, Table, text};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    /// Accepted so that `audit list` reads like the other lists
    #[arg(value_parser = ["list"], hide = true)]
    verb: Option<String>,
    /// Only the changes made with this token
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
    #[command(flatten)]
    period: Period,
    /// At most this many
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    #[command(flatten)]
    watch: Watch,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let (since, until) = args.period.bounds()?;
    let (namespace, by) = (session.namespace()?, args.by.unwrap_or_default());
    let request = ListAuditRequest { namespace, by, since, until, ..ListAuditRequest::default() };
    let fetch = async |cursor, limit| {
        let page = session.admin()?.list_audit(ListAuditRequest { cursor, limit, ..request.clone() }).await?;
        Ok((page.entries, page.next_cursor))
    };
    args.watch.list(session.output, args.limit.map(usize::from), fetch).await
}

impl Row for AuditEntry {
    const NONE: &str = "No changes.";
    const FIELDS: &str = "at by namespace summary";

    fn table(entries: &[AuditEntry]) -> Table {
        let row = |entry: &AuditEntry| {
            [
                Cell::maybe(entry.at.map(text::second)),
                (&entry.by).into(),
                entry.namespace().into(),
                (&entry.summary).into(),
            ]
        };
        Table::of(["AT", "BY", "NAMESPACE", "CHANGE"], entries.iter().map(row))
    }
}
