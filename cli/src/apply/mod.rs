//! `schedctl apply` and `schedctl check`.
//!
//! The files are read and checked here, where their lines are known, and sent as one request. When the cluster
//! refuses a job, its message is given that job's place.

mod changes;
mod files;

use std::borrow::Cow;

use anyhow::{Result, anyhow};
pub use changes::{describe, field_change};
pub use files::Files;
use sched_client::AdminError;
use sched_client::proto::{ApplyRequest, Json};
use sched_core::job::{DEFAULT_NAME, JobFile, Loader};
use sched_core::model::Refusal;
use sched_core::planner::check_cycles;
use serde_json::json;

use crate::output::{self, Consent, text};
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Delete the jobs that came from files and are not in these, in the namespaces that these name
    #[arg(long)]
    prune: bool,
    /// Refuse the edit unless the job is still at this version; 0 means that it does not exist
    #[arg(long, value_name = "VERSION")]
    expect_version: Option<u32>,
    /// How many changes to describe; the counts cover them all
    #[arg(long, value_name = "N", default_value_t = 100)]
    limit: u32,
    #[command(flatten)]
    consent: Consent,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let loaded = args.files.load()?;
    let request = ApplyRequest {
        file: Some(Json { text: in_namespace(&loaded.file, &session.namespace()?).to_compact_json() }),
        dry_run: args.dry_run,
        prune: args.prune,
        expect_version: args.expect_version,
        limit: Some(args.limit),
        ..ApplyRequest::default()
    };
    if args.prune && !args.dry_run && args.consent.will_ask() {
        let preview = session.admin()?.apply(ApplyRequest { dry_run: true, ..request.clone() }).await;
        let preview = preview.map_err(|error| placed(error, &loaded))?;
        if preview.deleted > 0 {
            output::note(describe(&preview));
            args.consent.ask(&format!("Apply this, deleting {}?", preview.deleted))?;
        }
    }
    let progress =
        output::progress(format!("Applying {}", text::count(loaded.file.jobs.len() as u64, "job")));
    let reply = session.changer()?.apply(request).await.map_err(|error| placed(error, &loaded))?;
    drop(progress);
    session.show(&reply, describe)
}

pub fn check(files: &Files, session: &Session) -> Result<()> {
    let loaded = files.load()?;
    check_cycles(&loaded.file.jobs).map_err(|Refusal { message, job, .. }| {
        anyhow!(job.and_then(|job| place(&message, &job, &loaded)).unwrap_or(message))
    })?;
    let JobFile { jobs, calendars, channels } = loaded.file;
    let counts = json!({"jobs": jobs.len(), "calendars": calendars.len(), "channels": channels.len()});
    session.show(&counts, |_| format!("{}, no faults.", text::count(jobs.len() as u64, "job")))
}

/// Moves whatever names no namespace of its own to the chosen one.
fn in_namespace<'a>(file: &'a JobFile, chosen: &str) -> Cow<'a, JobFile> {
    if chosen.is_empty() {
        return Cow::Borrowed(file);
    }
    let mut file = file.clone();
    let JobFile { jobs, calendars, channels } = &mut file;
    let namespaces = (jobs.iter_mut().map(|job| &mut job.namespace))
        .chain(calendars.iter_mut().map(|calendar| &mut calendar.namespace))
        .chain(channels.iter_mut().map(|channel| &mut channel.namespace));
    for namespace in namespaces.filter(|namespace| &***namespace == DEFAULT_NAME) {
        *namespace = chosen.into();
    }
    Cow::Owned(file)
}

fn placed(error: AdminError, loaded: &Loader) -> anyhow::Error {
    let AdminError::Refused { message, job: Some(name), .. } = &error else { return error.into() };
    place(message, name, loaded)
        .map_or_else(|| error.into(), |message| anyhow!("{message}\nNothing was applied."))
}

/// Puts the file and line before a refusal that names a job.
fn place(message: &str, name: &str, loaded: &Loader) -> Option<String> {
    // A refusal reads "job `name`: field: cause".
    let field = message.split_once("`: ").and_then(|(_, rest)| rest.split(':').next()).unwrap_or_default();
    let namesakes = loaded.file.jobs.iter().filter(|job| *job.name == *name);
    let places: Vec<_> = namesakes
        .filter_map(|job| Some(loaded.locate(&job.namespace, name, field)?.to_string()))
        .take(5)
        .collect();
    (!places.is_empty()).then(|| format!("{}: {message}", places.join(" or ")))
}
