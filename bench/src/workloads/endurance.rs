//! Too much work, and a lot of work for a long time. Both watch the cluster as an operator would.

use std::time::Instant;

use anyhow::Result;
use sched_client::proto::{Empty, GetJobRequest, ListRunsRequest};

use super::outcome::{Outcome, rounded};
use super::window::Window;
use crate::options::{Options, Workload};
use crate::roles::name_of;
use crate::stage::{self, Stage};
use crate::systems::Schedd;

/// How far a figure that has levelled off may still rise, from the third quarter of the time to the last.
const LEVEL: f64 = 1.15;
const JOBS_AUDITED: u32 = 100;

/// A reading for each second of the window.
#[derive(Default)]
struct Readings {
    rss_mb: Vec<f64>,
    disk_mb: Vec<f64>,
    api_max_ms: f64,
    elections: u64,
    /// Starts within the window, for whatever instant.
    starts: u64,
}

async fn observe(schedd: &Schedd, window: &mut Window) -> Result<Readings> {
    let (term, starts, mut readings) = (schedd.term().await?, window.starts()?, Readings::default());
    while window.step().await? {
        let began = Instant::now();
        schedd.admin.get_job(GetJobRequest { name: name_of(0), ..GetJobRequest::default() }).await?;
        readings.api_max_ms = readings.api_max_ms.max(rounded(began.elapsed().as_secs_f64() * 1000.0));
        readings.rss_mb.push(stage::server_rss_mb(&window.stage.usage()));
        let nodes = schedd.admin.get_cluster(Empty {}).await?.nodes;
        let disk_bytes = nodes.iter().map(|node| node.disk_used_bytes()).max().unwrap_or(0);
        readings.disk_mb.push(rounded(disk_bytes as f64 / f64::from(1 << 20)));
    }
    Ok(Readings { starts: window.starts()? - starts, elections: schedd.term().await? - term, ..readings })
}

impl Readings {
    fn judge(&self, outcome: Outcome) -> Outcome {
        outcome
            .with("rss_mb_by_tenth", peaks(&self.rss_mb, 10))
            .with("node_disk_mb_by_tenth", peaks(&self.disk_mb, 10))
            .with("api_max_ms", self.api_max_ms)
            .with("elections", self.elections)
            .require(self.elections == 0, format!("there were {} elections", self.elections))
            .require_under("the late growth of memory", late_growth(&self.rss_mb), LEVEL)
    }
}

/// The highest value in each of so many equal parts.
fn peaks(values: &[f64], parts: usize) -> Vec<f64> {
    let part = |index: usize| &values[values.len() * index / parts..values.len() * (index + 1) / parts];
    (0..parts).filter_map(|index| part(index).iter().copied().reduce(f64::max)).collect()
}

fn late_growth(values: &[f64]) -> f64 {
    match peaks(values, 4)[..] {
        [_, _, third, last] => last / third,
        _ => f64::NAN,
    }
}

pub async fn overload(options: &Options) -> Result<Outcome> {
    let (jobs, seconds) = (options.jobs_or(200_000), options.seconds.unwrap_or(60));
    let (schedd, mut window) = Window::every_second::<Schedd>(options, jobs, seconds).await?;
    let began = Instant::now();
    let readings = observe(&schedd, &mut window).await?;
    let runs_per_second = (readings.starts as f64 / began.elapsed().as_secs_f64()).round();
    window.finish(0).await?;
    let outcome = readings.judge(window.outcome(Workload::Overload, options, jobs));
    let mut wrong_verdicts = 0;
    for job in (0..jobs).step_by(jobs.div_ceil(JOBS_AUDITED) as usize) {
        wrong_verdicts += audit(&schedd, &mut window, name_of(job)).await?;
    }
    let duplicates = outcome.counts.duplicates;
    Ok(outcome
        .with("runs_per_second", runs_per_second)
        .with("wrong_verdicts", wrong_verdicts)
        .require(duplicates == 0, format!("{duplicates} ran twice"))
        .require(
            wrong_verdicts == 0,
            format!("{wrong_verdicts} of the audited instants have no verdict, or several"),
        )
        .require_under("the slowest API call in ms", readings.api_max_ms, 2000.0)
        // The jobs are twice the peak, so this is seven tenths of it.
        .require(
            runs_per_second >= f64::from(jobs) * 0.35,
            format!("throughput fell to {runs_per_second} a second"),
        ))
}

/// Counts the job's instants in the window that are not in exactly one row of its history.
async fn audit(schedd: &Schedd, window: &mut Window, job: String) -> Result<usize> {
    let seconds = window.tally.seconds();
    let is_settled = async |_: &Stage| {
        let job =
            schedd.admin.get_job(GetJobRequest { name: job.clone(), ..GetJobRequest::default() }).await?;
        let through_ms = job.settled_through.unwrap_or_default().unix_ms;
        anyhow::ensure!(
            through_ms >= (seconds.end - 1) * 1000,
            "{} is settled only through {through_ms}",
            job.name
        );
        Ok(())
    };
    window.stage.wait_for("the window's verdicts", is_settled).await?;
    let (mut rows, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(at) = cursor {
        let request =
            ListRunsRequest { job: job.clone(), limit: 10_000, cursor: at, ..ListRunsRequest::default() };
        let page = schedd.admin.list_runs(request).await?;
        rows.extend(page.runs.iter().filter_map(|run| {
            Some(run.scheduled_at?.unix_ms..=run.last_scheduled_at.or(run.scheduled_at)?.unix_ms)
        }));
        cursor = page.next_cursor;
    }
    Ok(seconds.filter(|second| rows.iter().filter(|row| row.contains(&(second * 1000))).count() != 1).count())
}

pub async fn soak(options: &Options) -> Result<Outcome> {
    let mut options = options.clone();
    options.shape.history_mb.get_or_insert(32);
    let (jobs, seconds) = (options.jobs_or(20_000), options.seconds.unwrap_or(1800));
    let (schedd, mut window) = Window::every_second::<Schedd>(&options, jobs, seconds).await?;
    let readings = observe(&schedd, &mut window).await?;
    window.finish(5).await?;
    let worst_ms: Vec<_> =
        window.tally.by_second().iter().map(|second| f64::from(second.worst_us / 1000)).collect();
    let outcome = readings.judge(window.outcome(Workload::Soak, &options, jobs));
    let max_ms = outcome.counts.max_ms;
    Ok(outcome
        .with("max_ms_by_tenth", peaks(&worst_ms, 10))
        .require_all_ran()
        .require_under("the worst lateness in ms", max_ms, 1000.0)
        .require_under("the late growth of disk use", late_growth(&readings.disk_mb), LEVEL))
}
