//! Changing jobs, by name or by their labels.

use anyhow::{Result, ensure};
use sched_client::proto::{
    BackfillReply, BackfillRequest, Changed, Job, JobTarget, ListJobsRequest, RollbackRequest, TriggerRequest,
};
use sched_core::job::{DEFAULT_NAME, Zone};

use crate::arguments::{self, Params};
use crate::output::{Consent, text};
use crate::session::Session;
use crate::{apply, run};

const ITEMS_SHOWN: usize = 20;

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    /// The job's name
    name: Option<String>,
    /// All jobs of the namespace with these labels, as in team=data,tier!=test
    #[arg(short = 'l', long, value_parser = arguments::selector)]
    selector: Option<String>,
}

#[derive(clap::Args)]
pub struct Trigger {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    params: Params,
    /// Stream the output, and exit with the run's result
    #[arg(long)]
    wait: bool,
}

#[derive(clap::Args)]
pub struct Backfill {
    pub name: String,
    /// The first moment, in the job's zone unless it has an offset, or how long ago
    #[arg(long, value_name = "TIME")]
    from: String,
    /// The last moment; a date alone includes that whole day
    #[arg(long, value_name = "TIME", default_value = "now")]
    to: String,
    /// Also run the instants that already ran, or that history cannot vouch for
    #[arg(long)]
    force: bool,
    /// Show the instants, and run nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct Rollback {
    name: String,
    /// The version to restore; by default, the one before the current
    #[arg(long, value_name = "VERSION", alias = "version")]
    to: Option<u32>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    consent: Consent,
}

impl Target {
    fn request(&self, session: &Session) -> Result<JobTarget> {
        let (name, selector) =
            (self.name.clone().unwrap_or_default(), self.selector.clone().unwrap_or_default());
        Ok(JobTarget { namespace: session.namespace()?, name, selector })
    }

    fn report(&self, reply: Changed, done: &str, already: &str, session: &Session) -> Result<()> {
        session.show(&reply, |reply| match (&self.name, reply.changed, reply.unchanged) {
            (Some(name), 0, _) => format!("{} was already {already}.", text::line(name)),
            (Some(name), ..) => format!("{done} {}.", text::line(name)),
            (None, changed, 0) => format!("{done} {}.", text::count(changed, "job")),
            (None, changed, same) => {
                format!("{done} {}; {same} already {already}.", text::count(changed, "job"))
            }
        })
    }
}

pub async fn pause(target: Target, session: &Session) -> Result<()> {
    let reply = session.changer()?.pause_jobs(target.request(session)?).await?;
    target.report(reply, "Paused", "paused", session)
}

pub async fn resume(target: Target, session: &Session) -> Result<()> {
    let reply = session.changer()?.resume_jobs(target.request(session)?).await?;
    target.report(reply, "Resumed", "active", session)
}

pub async fn delete(Delete { target, consent }: Delete, session: &Session) -> Result<()> {
    let request = target.request(session)?;
    if target.name.is_some() {
        consent.ask(&format!(
            "Delete {} and cancel its open runs?",
            text::qualified(&request.namespace, &request.name)
        ))?;
    } else if !consent.yes {
        let names = selected(&request, session).await?;
        ensure!(!names.is_empty(), "no job has those labels; see `schedctl job list`");
        ensure!(consent.will_ask(), "this would delete {names}; add --yes to go ahead");
        consent.ask(&format!("Delete {names}, and cancel their open runs?"))?;
    }
    target.report(session.changer()?.delete_jobs(request).await?, "Deleted", "gone", session)
}

/// The jobs that a selector stands for, in words. Empty if there are none.
async fn selected(target: &JobTarget, session: &Session) -> Result<String> {
    let admin = session.admin()?;
    // With no namespace a list covers them all, but a change only the token's usual one.
    let namespace =
        match (target.namespace.as_str(), &admin.get_caller(Default::default()).await?.namespaces[..]) {
            ("", [only]) => only.clone(),
            ("", _) => DEFAULT_NAME.into(),
            (chosen, _) => chosen.into(),
        };
    let request =
        ListJobsRequest { namespace, selector: target.selector.clone(), ..ListJobsRequest::default() };
    let (mut names, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(at) = cursor {
        let page = admin.list_jobs(ListJobsRequest { cursor: at, ..request.clone() }).await?;
        names.extend(page.jobs.into_iter().map(|job| job.name));
        cursor = page.next_cursor;
    }
    Ok(match names.len() {
        0..=ITEMS_SHOWN => names.join(", "),
        all => format!("{} and {} more", names[..ITEMS_SHOWN].join(", "), all - ITEMS_SHOWN),
    })
}

pub async fn trigger(args: Trigger, session: &Session) -> Result<()> {
    let JobTarget { namespace, name, selector } = args.target.request(session)?;
    let request = TriggerRequest { namespace, name, selector, params: args.params.to_json()? };
    let opened = session.changer()?.trigger_jobs(request).await?;
    match opened.runs[..] {
        [id] if args.wait && args.target.name.is_some() => run::await_one(id, 0, session).await,
        _ => run::report_opened(&opened, args.wait, session).await,
    }
}

pub async fn backfill(job: &Job, args: Backfill, session: &Session) -> Result<()> {
    let zone = Zone::named(&job.timezone);
    let request = BackfillRequest {
        namespace: job.namespace.clone(),
        name: args.name,
        from: Some(arguments::moment("--from", &args.from, &zone)?),
        to: Some(arguments::last_moment("--to", &args.to, &zone)?),
        force: args.force,
        dry_run: args.dry_run,
    };
    session.show(&session.changer()?.backfill_job(request).await?, |reply| backfilled(reply, &job.timezone))
}

fn backfilled(reply: &BackfillReply, zone: &str) -> String {
    let mut lines: Vec<_> =
        reply.instants.iter().take(ITEMS_SHOWN).map(|time| text::in_zone(*time, zone)).collect();
    if reply.queued as usize > lines.len() {
        lines.push(format!("... and {} more", reply.queued as usize - lines.len()));
    }
    let verb = if reply.dry_run { "Would queue" } else { "Queued" };
    lines.push(format!("{verb} {}.", text::count(reply.queued, "instant")));
    for (count, why) in [(reply.already_ran, "already ran"), (reply.unknown, "history cannot vouch for")] {
        if count > 0 {
            lines.push(format!("Left out {count} that {why}; --force includes them."));
        }
    }
    lines.join("\n")
}

pub async fn rollback(Rollback { name, to, dry_run }: Rollback, session: &Session) -> Result<()> {
    let request = RollbackRequest { namespace: session.namespace()?, name, version: to, dry_run };
    session.show(&session.changer()?.rollback_job(request).await?, apply::describe)
}
