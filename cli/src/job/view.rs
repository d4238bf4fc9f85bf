//! Reading jobs.

use anyhow::Result;
use sched_client::proto::{ExplainRequest, Job, ListJobsRequest, ListVersionsRequest, Version};
use sched_core::job::{JobFile, JobSpec, Zone};
use sched_core::schedule::describe;

use crate::listing::{Row, Watch};
use crate::output::{Cell, Table, Tone, text};
use crate::session::Session;
use crate::{apply, arguments};

const RECENT_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct List {
    /// Only the jobs with these labels, as in team=data,tier!=test
    #[arg(short = 'l', long, value_parser = arguments::selector)]
    selector: Option<String>,
    /// Only those with this text in their name or description
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only those of this app
    #[arg(long)]
    app: Option<String>,
    /// Only those in this state
    #[arg(long, value_parser = ["active", "paused", "finished", "failing"], ignore_case = true)]
    state: Option<String>,
    /// Add each job's definition to the JSON
    #[arg(long)]
    definitions: bool,
    /// At most this many
    #[arg(long, value_name = "N")]
    limit: Option<std::num::NonZeroUsize>,
    #[command(flatten)]
    watch: Watch,
}

#[derive(clap::Args)]
pub struct Why {
    pub name: String,
    /// The instant, in the job's zone unless it has an offset, or how long ago; by default, the latest
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
}

pub async fn list(args: List, session: &Session) -> Result<()> {
    let request = ListJobsRequest {
        namespace: session.namespace()?,
        selector: args.selector.unwrap_or_default(),
        search: args.search.unwrap_or_default(),
        app: args.app.unwrap_or_default(),
        state: args.state.unwrap_or_default().to_lowercase(),
        definitions: args.definitions,
        ..ListJobsRequest::default()
    };
    let fetch = async |cursor, limit| {
        let page = session.admin()?.list_jobs(ListJobsRequest { cursor, limit, ..request.clone() }).await?;
        Ok((page.jobs, page.next_cursor))
    };
    args.watch.list(session.output, args.limit.map(usize::from), fetch).await
}

impl Row for Job {
    const NONE: &str = "No job matches. Jobs are made with `schedctl apply -f FILE`.";
    const FIELDS: &str = "id namespace name app state schedule timezone next_fire_at version open_runs \
                          last_success_at failures labels description";

    fn table(jobs: &[Job]) -> Table {
        let namespace = text::namespace_column(jobs.iter().map(|job| &job.namespace));
        let row = |job: &Job| {
            let Job { name, app, schedule, timezone, .. } = job;
            [
                namespace(&job.namespace).into(),
                name.into(),
                app.into(),
                state(job),
                if timezone == "UTC" { schedule.into() } else { format!("{schedule} ({timezone})").into() },
                Cell::maybe(job.next_fire_at.map(text::relative)),
                Cell::maybe(Some(job.open_runs).filter(|open| *open > 0)),
                recent(job),
            ]
        };
        Table::of(
            ["NAMESPACE", "NAME", "APP", "STATE", "SCHEDULE", "NEXT", "OPEN", "RECENT"],
            jobs.iter().map(row),
        )
    }
}

fn state(job: &Job) -> Cell {
    Cell::state(if job.failures > 0 && job.state == "active" { "failing" } else { &job.state })
}

/// A mark for each of the latest runs, oldest first, in the colour of the newest.
fn recent(job: &Job) -> Cell {
    let mark = |state: &String| match state.as_str() {
        "succeeded" => '✓',
        "failed" => '✗',
        "missed" => '!',
        "skipped" | "cancelled" => '·',
        _ => '>',
    };
    let marks: String = job.recent.iter().take(RECENT_SHOWN).rev().map(mark).collect();
    Cell::toned(marks, job.recent.first().map_or(Tone::Plain, |state| Tone::of(state)))
}

pub fn details(job: &Job) -> String {
    let spec = job.definition.as_ref().and_then(|json| serde_json::from_str::<JobSpec>(&json.text).ok());
    let paused = job
        .paused_by
        .as_ref()
        .zip(job.paused_at)
        .map(|(by, at)| format!("by {by}, {}", text::with_relative(at)));
    let updated =
        job.updated_at.map(|at| format!("{} (from {}, {})", job.version, job.source, text::relative(at)));
    let positive = |count: u64| Cell::maybe(Some(count).filter(|count| *count > 0));
    let facts = Table::facts([
        ("Job", Cell::toned(text::qualified(&job.namespace, &job.name), Tone::Strong)),
        ("Description", text::brief(&job.description).into()),
        ("App", (&job.app).into()),
        ("Labels", text::labels(&job.labels).into()),
        ("State", state(job)),
        ("Paused", Cell::maybe(paused)),
        ("Fires", Cell::maybe(spec.as_ref().map(describe))),
        ("Version", Cell::maybe(updated)),
        ("Open runs", positive(job.open_runs.into())),
        ("To backfill", positive(job.backfill_waiting.into())),
        ("Recent", recent(job)),
        ("Last success", Cell::maybe(job.last_success_at.map(text::with_relative))),
        ("Failures since", positive(job.failures)),
    ]);
    let fires = job
        .next_fires
        .iter()
        .map(|time| [text::in_zone(*time, &job.timezone).into(), text::relative(*time).into()]);
    let fires = Table::of(["INSTANT", "WHEN"], fires).section("Next fires");
    let file = JobFile { jobs: spec.into_iter().collect(), ..JobFile::default() };
    format!("{facts}{fires}\n{}\n{}", Tone::Strong.on_stdout("Definition"), text::lines(&file.to_yaml()))
}

pub async fn versions(name: String, session: &Session) -> Result<()> {
    let request = ListVersionsRequest { namespace: session.namespace()?, name };
    let fetch = async |_, _| Ok((session.admin()?.list_versions(request.clone()).await?.versions, None));
    Watch::default().list(session.output, None, fetch).await
}

impl Row for Version {
    const NONE: &str = "No versions are kept.";
    const FIELDS: &str = "version at by source definition";

    fn table(versions: &[Version]) -> Table {
        let row = |version: &Version| {
            let changes: Vec<_> =
                version.fields.iter().map(|field| text::brief(&apply::field_change(field))).collect();
            let Version { version, at, by, source, .. } = version;
            [
                version.into(),
                Cell::maybe(at.map(text::second)),
                by.into(),
                source.into(),
                changes.join("; ").into(),
            ]
        };
        Table::of(["VERSION", "AT", "BY", "SOURCE", "CHANGES"], versions.iter().map(row))
    }
}

pub async fn why(job: &Job, args: Why, session: &Session) -> Result<()> {
    let at = args.at.map(|text| arguments::moment("--at", &text, &Zone::named(&job.timezone))).transpose()?;
    let request = ExplainRequest { namespace: session.namespace()?, name: args.name, at };
    session.show(&session.admin()?.explain_job(request).await?, |reply| text::lines(&reply.sentence))
}
