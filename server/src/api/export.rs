//! A whole list of runs as one file, read and sent a page at a time.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use sched_proto::{ListRunsRequest, Run, RunList, csv_cell};

use super::http::json_line;
use crate::service::{Result, Session, Stream};

pub const CSV: &str = "text/csv; charset=utf-8";

const PAGE: u32 = 5000;
const COLUMNS: [&str; 17] = [
    "id",
    "namespace",
    "job",
    "scheduled_at",
    "last_scheduled_at",
    "count",
    "state",
    "reason",
    "cause",
    "started_at",
    "ended_at",
    "lateness_ms",
    "duration_ms",
    "shard_count",
    "shards_succeeded",
    "workers",
    "message",
];

#[derive(Clone, Copy)]
pub enum Form {
    JsonLines,
    Csv,
}

pub async fn runs(session: Session, request: ListRunsRequest, form: Form) -> Result<Stream<Bytes>> {
    let request =
        ListRunsRequest { limit: if request.limit == 0 { u32::MAX } else { request.limit }, ..request };
    // The first page comes before the answer's head, so that a bad filter gets its own status.
    let (first, next) = page(&session, request, form).await?;
    let rest = stream::try_unfold(next, move |request| {
        let session = session.clone();
        async move {
            let Some(request) = request else { return Ok(None) };
            page(&session, request, form).await.map(Some)
        }
    });
    let header = matches!(form, Form::Csv).then(|| format!("{}\n", COLUMNS.join(",")).into());
    Ok(stream::iter(header.into_iter().chain([first]).map(Ok)).chain(rest).boxed())
}

/// One page as text, and the request for what is left.
async fn page(
    session: &Session,
    request: ListRunsRequest,
    form: Form,
) -> Result<(Bytes, Option<ListRunsRequest>)> {
    let RunList { runs, next_cursor } =
        session.list_runs(ListRunsRequest { limit: request.limit.min(PAGE), ..request.clone() }).await?;
    let limit = request.limit - runs.len() as u32;
    let text = session.compute(move || match form {
        Form::JsonLines => Ok(runs.iter().map(json_line).collect::<Result<Vec<_>>>()?.concat()),
        Form::Csv => Ok(csv_rows(&runs)?),
    });
    let next = next_cursor.filter(|_| limit > 0).map(|cursor| ListRunsRequest { limit, cursor, ..request });
    Ok((text.await?.into(), next))
}

fn csv_rows(runs: &[Run]) -> anyhow::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    for run in runs {
        let run = serde_json::to_value(run)?;
        writer.write_record(COLUMNS.map(|column| csv_cell(&run[column])))?;
    }
    Ok(writer.into_inner()?)
}
