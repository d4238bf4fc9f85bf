//! Moving many jobs in and out with `schedctl`, timed as a user would time it.

use std::fs;
use std::time::Instant;

use anyhow::Result;
use sched_client::proto::ApplyReply;
use serde_json::{Map, Value};

use super::outcome::{Outcome, rounded};
use crate::options::{Options, Workload};
use crate::stage::Stage;
use crate::systems::{Schedd, System};
use crate::tally::Counts;

pub async fn run(options: &Options) -> Result<Outcome> {
    let (jobs, mut stage) = (options.jobs_or(100_000), Stage::new(options)?);
    let _schedd = Schedd::start(&mut stage, &options.shape).await?;
    let line = |job: u32| {
        format!("{} {} {} * * /opt/reports/build --customer {job}\n", job % 60, job / 60 % 24, 1 + job % 28)
    };
    fs::write(stage.path("crontab"), (0..jobs).map(line).collect::<String>())?;
    let mut seconds = Map::new();
    let mut timed = async |step: &str, arguments: &str| {
        let began = Instant::now();
        let output = stage.run(Schedd::schedctl(&arguments.split(' ').collect::<Vec<_>>())?).await?;
        seconds.insert(step.into(), rounded(began.elapsed().as_secs_f64()).into());
        anyhow::Ok(output)
    };
    fs::write(stage.path("jobs.yaml"), timed("import", "import crontab crontab --timezone UTC").await?)?;
    let first: ApplyReply = serde_json::from_slice(&timed("apply", "apply -f jobs.yaml -ojson").await?)?;
    fs::write(stage.path("export.yaml"), timed("export", "export").await?)?;
    let again: ApplyReply =
        serde_json::from_slice(&timed("apply_unchanged", "apply -f export.yaml -ojson").await?)?;
    let listed: Vec<Value> = serde_json::from_slice(&timed("list", "job list -ojson").await?)?;
    Ok(Outcome::new(Workload::Apply, options, jobs, Counts::of(0, &mut []), stage.usage())
        .with("step_seconds", seconds)
        .require(first.created == jobs, format!("{} were created", first.created))
        .require(
            again.unchanged == jobs,
            format!("only {} of the exported jobs were unchanged", again.unchanged),
        )
        .require(listed.len() == jobs as usize, format!("{} were listed", listed.len())))
}
