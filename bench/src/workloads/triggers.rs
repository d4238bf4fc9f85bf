//! Runs that callers open, each caller making its next call when the last is answered.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use sched_client::proto::{Opened, PublishRequest, TriggerRequest};
use serde_json::json;

use super::outcome::Outcome;
use crate::options::{Options, Via, Workload};
use crate::roles::name_of;
use crate::stage::{self, Stage};
use crate::systems::{Schedd, System};
use crate::tally::{Counts, percentile_ms};

const GRACE: Duration = Duration::from_secs(10);

pub async fn run(options: &Options) -> Result<Outcome> {
    let (jobs, mut stage) = (options.jobs_or(1_000), Stage::new(options)?);
    let schedd = Schedd::start(&mut stage, &options.shape).await?;
    let job = |number| json!({"name": name_of(number), "on_event": name_of(number), "handler": "mark-run", "overlap": "allow"});
    schedd.apply((0..jobs).map(job)).await?;
    let url = if options.via == Via::Http { schedd.url().await? } else { String::new() };
    let caller = Caller { schedd: &schedd, stage: &stage, options, client: stage::http_client()?, url };
    let (at_start, began, turn) = (stage.usage(), Instant::now(), Cell::new(0));
    let keep_calling = async |_| {
        let mut calls = Vec::new();
        while began.elapsed().as_secs() < options.seconds.unwrap_or(10).into() {
            let sent = Instant::now();
            let opened = caller.open(name_of(turn.replace(turn.get() + 1) % jobs)).await?;
            calls.push((opened, sent.elapsed().as_micros() as i32));
        }
        anyhow::Ok(calls)
    };
    let callers = if options.via == Via::Cli { 4 } else { 64 };
    let (opened, mut call_us): (Vec<_>, Vec<_>) =
        try_join_all((0..callers).map(keep_calling)).await?.into_iter().flatten().unzip();
    let calls_per_second = (opened.len() as f64 / began.elapsed().as_secs_f64()).round();
    let usage = stage::used_between(&at_start, stage.usage());
    let counts = count(&mut stage, &opened).await?;
    Ok(Outcome::new(Workload::Triggers, options, jobs, counts, usage)
        .with("via", options.via)
        .with("events", options.events)
        .with("callers", callers)
        .with("calls_per_second", calls_per_second)
        .with("call_p50_ms", percentile_ms(&mut call_us, 50))
        .with("call_p99_ms", percentile_ms(&mut call_us, 99))
        .require_all_ran()
        .require_on_time())
}

struct Caller<'a> {
    schedd: &'a Schedd,
    stage: &'a Stage,
    options: &'a Options,
    client: reqwest::Client,
    url: String,
}

impl Caller<'_> {
    /// Triggers the job, or publishes the event of the same name.
    async fn open(&self, name: String) -> Result<Opened> {
        let Schedd { admin, config, .. } = self.schedd;
        Ok(match (self.options.via, self.options.events) {
            (Via::Grpc, false) => {
                admin.trigger_jobs(TriggerRequest { name, ..TriggerRequest::default() }).await?
            }
            (Via::Grpc, true) => {
                admin.publish_event(PublishRequest { name, ..PublishRequest::default() }).await?
            }
            (Via::Http, events) => {
                let path = if events { format!("events/{name}") } else { format!("jobs/{name}/trigger") };
                let request =
                    self.client.post(format!("{}/api/v1/{path}", self.url)).bearer_auth(&config.token);
                request.send().await?.error_for_status()?.json().await?
            }
            (Via::Cli, events) => {
                let [noun, verb] = if events { ["event", "publish"] } else { ["job", "trigger"] };
                serde_json::from_slice(
                    &self.stage.run(Schedd::schedctl(&[noun, verb, &name, "-ojson"])?).await?,
                )?
            }
        })
    }
}

/// Each call should have led to one start, of the run that it was told of.
async fn count(stage: &mut Stage, opened: &[Opened]) -> Result<Counts> {
    let mut started: HashMap<u32, bool> =
        opened.iter().flat_map(|call| &call.runs).map(|id| (*id as u32, false)).collect();
    let (began, mut lateness_us, mut duplicates, mut unexpected) = (Instant::now(), Vec::new(), 0, 0);
    while lateness_us.len() < opened.len() && began.elapsed() < GRACE {
        tokio::time::sleep(Duration::from_secs(1)).await;
        stage.record.read(|entry| {
            match started.get_mut(&entry.unit).map(|seen| std::mem::replace(seen, true)) {
                Some(false) => lateness_us.push(entry.lateness_us),
                Some(true) => duplicates += 1,
                None => unexpected += 1,
            }
        })?;
    }
    Ok(Counts { duplicates, unexpected, ..Counts::of(opened.len() as u64, &mut lateness_us) })
}
