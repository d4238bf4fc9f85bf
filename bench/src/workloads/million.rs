//! A million jobs that mostly wait. A thousand more fire every second, and show when the cluster is working.

use std::time::Instant;

use anyhow::{Result, ensure};
use sched_client::proto::Empty;
use serde_json::{Value, json};

use super::common::kill_leader;
use super::outcome::{Outcome, rounded};
use super::window::Window;
use crate::options::{Options, Workload};
use crate::roles::mix;
use crate::stage::{self, Side, Stage};
use crate::systems::{Fires, Schedd, System, zones};
use crate::tally::Tally;

pub async fn run(options: &Options) -> Result<Outcome> {
    let (jobs, mut stage) = (options.jobs_or(1_000_000), Stage::new(options)?);
    let schedd = Schedd::start(&mut stage, &options.shape).await?;
    let (began, zones, probes) = (Instant::now(), zones(), jobs.div_ceil(1000));
    schedd.apply((0..jobs).map(|number| varied(number, &zones))).await?;
    let apply_s = began.elapsed().as_secs_f64();
    eprintln!("applied {jobs} jobs in {apply_s:.1} s");
    schedd.create(&mut stage, probes, Fires::EverySecond).await?;

    let first = stage::now_ms() / 1000 + 15;
    let tally = Tally::new(first..first + i64::from(options.seconds.unwrap_or(20)), probes, |_, _| true);
    let mut window = Window::open(stage, tally).await;
    let mut usage = window.stage.usage();
    let killed = kill_leader(&schedd, &mut window).await?;
    window.finish(20).await?;
    usage.extend(window.stage.usage());
    let outcome = window.outcome(Workload::Million, options, jobs);

    schedd.start_node(&mut window.stage, &killed)?;
    let restart_s = restart(&schedd, &mut window.stage, options.shape.nodes).await?;
    usage.extend(window.stage.usage());
    let nodes = usage.iter().filter(|process| process.side == Side::Server);
    let node_rss_mb = nodes.map(|node| node.rss_mb).fold(0.0, f64::max).round();
    let failover_s = outcome.counts.max_ms / 1000.0;
    Ok(outcome
        .with("apply_s", rounded(apply_s))
        .with("node_rss_mb", node_rss_mb)
        .with("failover_s", rounded(failover_s))
        .with("restart_s", rounded(restart_s))
        .require_all_ran()
        .require_under("a node's memory in MB", node_rss_mb, 1024.0)
        .require_under("the failover in seconds", failover_s, 2.0)
        .require_under("the restart in seconds", restart_s, 10.0))
}

/// Mostly daily, with some weekly, monthly, hourly and at a fixed rate, at scattered times in every zone.
pub fn varied(number: u32, zones: &[String]) -> Value {
    let pick = |salt: u64, choices: u64| mix(u64::from(number) << 8 | salt) % choices;
    let (second, minute, hour) = (pick(0, 60), pick(1, 60), pick(2, 24));
    let (field, schedule) = match pick(3, 10) {
        0 => ("every", format!("{}s", 1800 + pick(4, 86_400))),
        1 => ("cron", format!("{second} {minute} * * * ?")),
        2 => ("cron", format!("{minute} {hour} * * {}", pick(4, 7))),
        3 => ("cron", format!("{second} {minute} {hour} {} * ?", 1 + pick(4, 28))),
        4 => ("cron", format!("{second} {minute} {hour} ? * MON-FRI")),
        _ => ("cron", format!("{second} {minute} {hour} * * ?")),
    };
    let zone = &zones[pick(5, zones.len() as u64) as usize];
    json!({"name": format!("varied-{number}"), field: schedule, "timezone": zone, "handler": "nothing"})
}

/// Kills every node, and gives the seconds from starting them to the first run of an instant after the kill.
async fn restart(schedd: &Schedd, stage: &mut Stage, nodes: u32) -> Result<f64> {
    let caught_up = async |_: &Stage| {
        let nodes = schedd.admin.get_cluster(Empty {}).await?.nodes;
        ensure!(nodes.iter().all(|node| node.lag.is_some_and(|lag| lag < 100)), "a node is behind");
        Ok(())
    };
    stage.wait_for("the killed node to catch up", caught_up).await?;
    let names: Vec<_> = (1..=nodes).map(|id| format!("node{id}")).collect();
    names.iter().for_each(|name| stage.kill(name));
    let killed_ms = stage::now_ms();
    names.iter().try_for_each(|name| schedd.start_node(stage, name))?;
    loop {
        stage::sleep_until(stage::now_ms() + 200).await;
        stage.check()?;
        let mut starts = Vec::new();
        stage
            .record
            .read(|entry| starts.extend((entry.instant_ms > killed_ms).then(|| entry.started_ms())))?;
        if let Some(first_ms) = starts.iter().min() {
            return Ok((first_ms - killed_ms) as f64 / 1000.0);
        }
        ensure!(stage::now_ms() < killed_ms + 180_000, "nothing ran within three minutes of the restart");
    }
}
