//! `schedctl run`, and waiting for the runs that other commands open.

mod logs;
mod view;

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, bail};
use sched_client::proto::{GetRunRequest, ListRunsRequest, Opened, Run, RunTarget};

use self::logs::Reader;
use crate::arguments::Period;
use crate::listing::Watch;
use crate::output::{self, Tone, text};
use crate::session::Session;

/// How long a command that waits for a run also waits for the cluster to come back.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);
const IDS_SHOWN: usize = 20;
const NONE_OPENED: &str =
    "No run was opened: no job waits for this, or each skipped it, as `schedctl run list` shows.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List runs and ranges of skipped or missed instants, newest first
    #[command(alias = "ls")]
    List(List),
    /// Show a run with its shards, attempts and trace
    Get {
        id: u64,
        #[command(flatten)]
        watch: Watch,
    },
    /// Print what a run's attempts printed
    Logs(logs::Args),
    /// Stop an open run
    Cancel { id: u64 },
    /// Run again the shards of a failed or cancelled run that did not succeed
    Retry {
        id: u64,
        /// Stream the output, and exit with the run's result
        #[arg(long)]
        wait: bool,
    },
}

#[derive(clap::Args)]
pub struct List {
    /// Only this job's
    #[arg(short, long)]
    job: Option<String>,
    /// Only those in these states, separated by commas
    #[arg(short, long, value_delimiter = ',', ignore_case = true,
          value_parser = ["waiting", "running", "succeeded", "failed", "cancelled", "skipped", "missed"])]
    state: Vec<String>,
    /// Only those of which this worker made an attempt
    #[arg(long, value_name = "NAME")]
    worker: Option<String>,
    #[command(flatten)]
    period: Period,
    /// At most this many
    #[arg(long, value_name = "N", default_value = "50")]
    limit: NonZeroUsize,
    /// All of them, as for an export with -o jsonl or -o csv
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Add each run's shards and attempts to the JSON
    #[arg(long)]
    attempts: bool,
    #[command(flatten)]
    watch: Watch,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::List(args) => list(args, session).await,
        Command::Get { id, watch } => {
            let render = async || {
                let run = session.admin()?.get_run(GetRunRequest { id, wait_ms: 0 }).await?;
                session.output.render(&run, view::details)
            };
            watch.show(session.output, render).await
        }
        Command::Logs(args) => logs::print(args, OUTAGE_PATIENCE, session).await,
        Command::Cancel { id } => {
            let reply = session.changer()?.cancel_run(RunTarget { id }).await?;
            session.show(&reply, |reply| match reply.changed {
                0 => format!("Run {id} has already ended, or is being stopped."),
                _ => format!("Cancelled run {id}. It ends once its workers confirm."),
            })
        }
        Command::Retry { id, wait } => {
            let before = session.admin()?.get_run(GetRunRequest { id, wait_ms: 0 }).await?;
            let last_fence =
                before.shards.iter().flat_map(|shard| &shard.attempts).map(|attempt| attempt.fence).max();
            let opened = session.changer()?.retry_run(RunTarget { id }).await?;
            if wait {
                await_one(id, last_fence.unwrap_or(0), session).await
            } else {
                session.show(&opened, |_| format!("Opened run {id} again."))
            }
        }
    }
}

async fn list(args: List, session: &Session) -> Result<()> {
    let (since, until) = args.period.bounds()?;
    let request = ListRunsRequest {
        namespace: session.namespace()?,
        job: args.job.unwrap_or_default(),
        state: args.state.join(",").to_lowercase(),
        worker: args.worker.unwrap_or_default(),
        since,
        until,
        attempts: args.attempts,
        ..ListRunsRequest::default()
    };
    let fetch = async |cursor, limit| {
        let page = session.admin()?.list_runs(ListRunsRequest { cursor, limit, ..request.clone() }).await?;
        Ok((page.runs, page.next_cursor))
    };
    let limit = (!args.all).then_some(args.limit.get());
    args.watch.list(session.output, limit, fetch).await
}

/// Names the runs that a call opened, or waits for each in turn. Then the JSON is a list of the ended runs.
pub async fn report_opened(opened: &Opened, wait: bool, session: &Session) -> Result<()> {
    if !wait {
        return session.show(opened, describe_opened);
    }
    let mut runs = Vec::new();
    for id in &opened.runs {
        runs.push(follow(*id, 0, session).await?);
    }
    session.show(&runs, |runs| if runs.is_empty() { NONE_OPENED.into() } else { String::new() })?;
    judge(&runs)
}

fn describe_opened(opened: &Opened) -> String {
    let ids: Vec<_> = opened.runs.iter().take(IDS_SHOWN).map(u64::to_string).collect();
    match opened.runs[..] {
        [] => NONE_OPENED.into(),
        [id] => format!("Opened run {id}. Follow it with `schedctl run logs -f {id}`."),
        _ if opened.runs.len() > IDS_SHOWN => {
            format!("Opened {} runs: {}, ...", opened.runs.len(), ids.join(", "))
        }
        _ => format!("Opened {} runs: {}.", ids.len(), ids.join(", ")),
    }
}

/// Streams what a run's attempts after a fence print, and fails unless it succeeds. The JSON is the ended run.
pub async fn await_one(id: u64, after_fence: u64, session: &Session) -> Result<()> {
    let run = follow(id, after_fence, session).await?;
    session.show(&run, |_| String::new())?;
    judge(&[run])
}

async fn follow(id: u64, after_fence: u64, session: &Session) -> Result<Run> {
    let admin = session.admin()?.with_patience(OUTAGE_PATIENCE);
    // A run waits for an instant even when a worker is free, and that is not worth a word.
    let mut run = admin.get_run(GetRunRequest { id, wait_ms: 200 }).await?;
    let waits =
        run.message.as_ref().filter(|_| run.state == "waiting").map(|why| format!(": {}", text::line(why)));
    let name = text::qualified(&run.namespace, &run.job);
    output::note(Tone::Faint.on_stderr(&format!("Run {id} of {name}{}", waits.unwrap_or_default())));
    // With JSON, standard output is kept for the run itself.
    Reader::beside(&run, session.json()).after_fence(after_fence).copy(&admin, true).await?;
    while matches!(&*run.state, "waiting" | "running") {
        run = admin.get_run(GetRunRequest { id, wait_ms: 60_000 }).await?;
    }
    if run.state == "succeeded" {
        output::note(
            Tone::Good.on_stderr(&format!("Run {id} succeeded in {}.", text::span(run.duration_ms()))),
        );
    }
    Ok(run)
}

fn judge(runs: &[Run]) -> Result<()> {
    let failure = |run: &Run| {
        let message = run.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
        format!("run {} of {} {}{message}", run.id, run.job, view::verdict(run))
    };
    let failures: Vec<_> = runs.iter().filter(|run| run.state != "succeeded").map(failure).collect();
    if !failures.is_empty() {
        bail!(failures.join("\n"));
    }
    Ok(())
}
