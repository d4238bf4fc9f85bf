//! schedd's handlers, which do nothing but record their start.

use std::future::{pending, ready};
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result};
use axum::http::{HeaderMap, StatusCode};
use futures_util::future::try_join_all;
use jiff::Timestamp;
use sched_client::{Attempt, CommandWorker, Config, HandlerResult, Worker};

use crate::options::{Action, Shape};
use crate::record::Entry;

const PREFIX: &str = "job-";

pub fn name_of(job: u32) -> String {
    format!("{PREFIX}{job}")
}

/// A job's shards are consecutive units.
fn unit_of(job: &str, shard: u32, shards: u32) -> Option<u32> {
    Some(job.strip_prefix(PREFIX)?.parse::<u32>().ok()? * shards + shard)
}

/// Scatters a number, the same way in every run.
pub fn mix(number: u64) -> u64 {
    (0..3).fold(number.wrapping_add(1), |mixed, _| {
        let product = mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        product ^ product >> 29
    })
}

pub async fn work(config: PathBuf, shape: Shape, numbers: Range<u32>) -> Result<()> {
    tracing_subscriber::fmt().with_ansi(false).init();
    let (config, fail_percent) = (Config::load(config)?, shape.fail_percent);
    let worker = |index| {
        let worker = match shape.action {
            Action::Handler => Worker::new(config.clone()),
            Action::Command | Action::Http => CommandWorker::default().worker(config.clone()),
        };
        worker
            .name(format!("worker-{index}"))
            .slots(shape.slots())
            .handler("mark", move |attempt| ready(mark(&attempt, fail_percent)))
            .handler("mark-run", |attempt| ready(mark_run(&attempt)))
            .handler("nothing", |_| ready(Ok(())))
            .run_until(pending())
    };
    try_join_all(numbers.map(worker)).await?;
    Ok(())
}

/// An attempt that fails records nothing, so its run is as late as its retry.
fn mark(attempt: &Attempt, fail_percent: u64) -> HandlerResult {
    let unit =
        unit_of(attempt.job(), attempt.shard(), attempt.shards()).ok_or("not a job of the benchmark")?;
    let entry = Entry::starting_now(unit, attempt.scheduled_at().as_millisecond());
    if attempt.number() == 1 && mix(u64::from(unit) << 32 ^ entry.instant_ms as u64) % 100 < fail_percent {
        return Err("a planned failure".into());
    }
    entry.note();
    Ok(())
}

/// A triggered run has no instant of its own, and is known by its id.
fn mark_run(attempt: &Attempt) -> HandlerResult {
    Entry::starting_now(attempt.run_id() as u32, attempt.scheduled_at().as_millisecond()).note();
    Ok(())
}

/// The start of a command or an HTTP call, from its variables.
pub fn start_of(variable: impl Fn(&str) -> Option<String>) -> Result<Entry> {
    let get = |name| variable(name).with_context(|| format!("{name} is missing"));
    let unit = unit_of(&get("SCHED_JOB")?, get("SCHED_SHARD")?.parse()?, get("SCHED_SHARDS")?.parse()?);
    let instant: Timestamp = get("SCHED_SCHEDULED_AT")?.parse()?;
    Ok(Entry::starting_now(unit.context("not a job of the benchmark")?, instant.as_millisecond()))
}

pub async fn receive(port: u16) -> Result<()> {
    let mark = async |headers: HeaderMap| {
        let header = |name: &str| Some(headers.get(name.replace('_', "-"))?.to_str().ok()?.into());
        start_of(header).map(Entry::note).map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
    };
    let listener = tokio::net::TcpListener::bind(("127.0.0.1", port)).await?;
    Ok(axum::serve(listener, axum::Router::new().fallback(mark)).await?)
}
