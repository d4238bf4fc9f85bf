//! Inputs other than the ones that the headline is measured on. Run them with `--scale 0.1` and `--scale 10` too:
//! a cost for each run that grows with the size shows what is quadratic.

use anyhow::{Result, ensure};
use clap::Parser;

use super::outcome::Outcome;
use super::{common, triggers};
use crate::options::{Options, Workload};
use crate::systems::Schedd;
use crate::tally::Counts;

const ROUTES: [&str; 11] = [
    "balanced",
    "average",
    "odevity",
    "rotate",
    "round_robin",
    "random",
    "sticky",
    "first",
    "last",
    "least_used",
    "least_recent",
];

/// Each input's name, and the arguments that run it alone.
fn inputs(options: &Options) -> Vec<(String, String)> {
    let size = |size| options.scaled(size);
    let sustained = |jobs, rest: &str| format!("sustained --jobs {} {rest}", size(jobs));
    // A job may have 10,000 shards, so more of them take more jobs.
    let shard_jobs = size(10_000).div_ceil(10_000);
    let named = [
        ("plain", sustained(10_000, "")),
        ("distinct", sustained(20_000, "--distinct")),
        ("shards", format!("sustained --jobs {shard_jobs} --shards {}", size(10_000) / shard_jobs)),
        ("workers", sustained(10_000, &format!("--workers {} --slots 256", size(1_000)))),
        ("params", sustained(10_000, "--params-bytes 1024")),
        ("failures", sustained(10_000, "--fail-percent 10")),
        ("workflow", format!("sustained --jobs {} --depth {}", size(100) * 10, size(100))),
        ("commands", sustained(100, "--action command")),
        ("http", sustained(2_000, "--action http")),
        ("tls", sustained(10_000, "--tls")),
        ("five-nodes", sustained(10_000, "--nodes 5")),
        ("slow", sustained(10_000, "--sync-delay-us 2000 --link-delay-us 1000")),
    ];
    let mut inputs: Vec<_> = named.into_iter().map(|(name, arguments)| (name.into(), arguments)).collect();
    for route in ROUTES {
        let arguments = format!("--shards 4 --workers {} --route {route}", size(100));
        inputs.push((format!("route-{route}"), sustained(2_500, &arguments)));
    }
    for (kind, flag) in [("triggers", ""), ("events", "--events")] {
        for via in ["grpc", "http", "cli"] {
            inputs.push((
                format!("{kind}-{via}"),
                format!("triggers --jobs {} --via {via} {flag}", size(1_000)),
            ));
        }
    }
    inputs.retain(|(name, _)| name.starts_with(options.only.as_deref().unwrap_or_default()));
    inputs
}

/// Prints a line for each input, and gives their sum with the worst lateness.
pub async fn run(options: &Options) -> Result<Outcome> {
    let inputs = inputs(options);
    ensure!(!inputs.is_empty(), "no input has a name that begins so");
    let mut all = Outcome::new(Workload::Wide, options, 0, Counts::default(), Vec::new());
    for (name, arguments) in inputs {
        eprintln!("{name}: bench/run {arguments}");
        let parsed = Options::try_parse_from(["bench/run"].into_iter().chain(arguments.split_whitespace()))?;
        let options = Options {
            seconds: options.seconds.or(Some(10)),
            dir: options.dir.clone(),
            keep: options.keep,
            ..parsed
        };
        let trial = match options.workload {
            Some(Workload::Triggers) => triggers::run(&options).await,
            _ => common::sustained::<Schedd>(&options, options.jobs_or(1), false).await,
        };
        match trial.map(|outcome| outcome.with("input", &name)) {
            Err(error) => all.failures.push(format!("{name}: {error:#}")),
            Ok(outcome) => {
                outcome.print();
                all.failures.extend(outcome.failures.iter().map(|failure| format!("{name}: {failure}")));
                (all.jobs, all.rss_mb) = (all.jobs + outcome.jobs, all.rss_mb.max(outcome.rss_mb));
                all.counts.absorb(&outcome.counts);
            }
        }
    }
    Ok(all)
}
