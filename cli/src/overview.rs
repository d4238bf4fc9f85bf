//! `schedctl overview`: the console's front page, in a terminal.

use anyhow::Result;
use sched_client::proto::{Job, Overview, OverviewRequest, Period};

use crate::listing::{Row, Watch};
use crate::output::Table;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    watch: Watch,
}

pub async fn run(args: Args, session: &Session) -> Result<()> {
    let request = OverviewRequest { namespace: session.namespace()?, minutes: 60 };
    let render =
        async || session.output.render(&session.admin()?.get_overview(request.clone()).await?, describe);
    args.watch.show(session.output, render).await
}

fn describe(overview: &Overview) -> String {
    let Overview {
        jobs,
        jobs_paused,
        jobs_failing,
        runs_waiting,
        runs_running,
        workers,
        slots,
        slots_busy,
        ..
    } = overview;
    let total = |count: fn(&Period) -> u64| overview.periods.iter().map(count).sum::<u64>();
    let hour = format!(
        "{} succeeded, {} failed, {} cancelled, {} skipped, {} missed",
        total(|period| period.succeeded),
        total(|period| period.failed),
        total(|period| period.cancelled),
        total(|period| period.skipped),
        total(|period| period.missed),
    );
    let facts = Table::facts([
        ("Jobs", format!("{jobs} ({jobs_paused} paused, {jobs_failing} failing)").into()),
        ("Open runs", format!("{runs_running} running, {runs_waiting} waiting").into()),
        ("Workers", format!("{workers} ({slots_busy} of {slots} slots busy)").into()),
        ("Last hour", hour.into()),
    ]);
    let (failing, upcoming) = (Job::table(&overview.failing), Job::table(&overview.upcoming));
    format!("{facts}{}{}", failing.section("Failing"), upcoming.section("Next to fire"))
}
