//! The command line.

use std::fmt;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

/// Measures a scheduler. With no workload, measures all of them side by side and rewrites docs/benchmarks.md.
#[derive(Clone, Parser)]
#[command(name = "bench/run", bin_name = "bench/run")]
pub struct Options {
    pub workload: Option<Workload>,
    #[arg(long, default_value = "schedd", requires = "workload")]
    pub system: SystemName,
    /// How many jobs, in place of the workload's own number
    #[arg(long, value_name = "N", value_parser = positive(), requires = "workload")]
    pub jobs: Option<u32>,
    /// How long to measure, in place of the workload's own time
    #[arg(long, value_name = "S", value_parser = positive())]
    pub seconds: Option<u32>,
    /// Multiplies each workload's own number of jobs, and the sizes of `wide`
    #[arg(long, default_value_t = 1.0)]
    pub scale: f64,
    /// For `wide`: only the inputs whose names begin with this
    #[arg(long, value_name = "NAME")]
    pub only: Option<String>,
    /// For `queries`: the runs to store first
    #[arg(long, value_name = "N", default_value_t = 10_000_000)]
    pub runs: u64,
    /// For `triggers`: the way in
    #[arg(long, default_value = "grpc")]
    pub via: Via,
    /// For `triggers`: publish events instead
    #[arg(long)]
    pub events: bool,
    /// Where the systems keep their data. It must be on a real disk, or syncing costs nothing
    #[arg(long, env = "BENCH_DIR", default_value = "/var/tmp")]
    pub dir: PathBuf,
    /// Keep each trial's data and logs
    #[arg(long)]
    pub keep: bool,
    /// With no workload: the folder of benchmarks.md
    #[arg(long, value_name = "DIR", default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs"))]
    pub docs: PathBuf,
    #[command(flatten)]
    pub shape: Shape,
}

/// What sets schedd's jobs, workers and cluster apart from the plain ones.
#[derive(Clone, PartialEq, Parser, Serialize, Deserialize)]
#[command(next_help_heading = "Other inputs, for schedd alone")]
pub struct Shape {
    /// Give each job its own cron expression, which fires in about half of all seconds, and use every zone
    #[arg(long)]
    pub distinct: bool,
    /// Shards of each job
    #[arg(long, default_value_t = 1, value_parser = positive())]
    pub shards: u32,
    /// Chain the jobs with `after`, this many to a chain
    #[arg(long, default_value_t = 1, value_parser = positive(), conflicts_with = "distinct")]
    pub depth: u32,
    /// Bytes of params in each job
    #[arg(long, default_value_t = 0)]
    pub params_bytes: usize,
    /// The share of first attempts that fail, to be retried after 100 ms
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u64).range(..=100))]
    pub fail_percent: u64,
    #[arg(long)]
    pub route: Option<String>,
    #[arg(long, default_value = "handler")]
    pub action: Action,
    /// Workers, up to 1,000 to a process, each with its own stream and lease
    #[arg(long, default_value_t = 1, value_parser = positive())]
    pub workers: u32,
    /// Slots of each worker [default: 16384 for handlers, 32 for commands, 256 for HTTP]
    #[arg(long, value_parser = positive())]
    pub slots: Option<u32>,
    #[arg(long, default_value_t = 3, value_parser = positive())]
    pub nodes: u32,
    #[arg(long)]
    pub tls: bool,
    /// Time added to each sync of a node
    #[arg(long, default_value_t = 0)]
    pub sync_delay_us: u64,
    /// Time added each way between nodes
    #[arg(long, default_value_t = 0)]
    pub link_delay_us: u64,
    /// The cap on each node's history of runs
    #[arg(long)]
    pub history_mb: Option<u32>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// N jobs every second for 20 s; without --jobs, finds the highest N that passes
    Sustained,
    /// 10,000 jobs due in one second
    Burst,
    /// 10 jobs every second
    Idle,
    /// 1,000 jobs every second, and SIGKILL for the leader just before an instant
    Failover,
    /// Memory after 20 s of 10,000 jobs every second
    Memory,
    /// A million jobs of varied schedules and zones: memory, failover and restart
    Million,
    /// `sustained` and `triggers` on each of the other inputs in turn
    Wide,
    /// Manual triggers or events, as fast as they are accepted
    Triggers,
    /// 200,000 jobs every second; give twice what `sustained` found
    Overload,
    /// 20,000 jobs every second for 30 minutes, with a small history
    Soak,
    /// Importing, applying and exporting 100,000 jobs with schedctl
    Apply,
    /// Lists, searches and console pages, with 100,000 jobs and 10 million runs stored
    Queries,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SystemName {
    Schedd,
    RatchJob,
    Quartz,
    Bullmq,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Via {
    Grpc,
    Http,
    Cli,
}

#[derive(Clone, Copy, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Handler,
    Command,
    Http,
}

fn positive() -> RangedU64ValueParser<u32> {
    (1..=u64::from(u32::MAX)).into()
}

impl Options {
    /// The number of jobs that was asked for, or the workload's own, scaled.
    pub fn jobs_or(&self, usual: u32) -> u32 {
        self.jobs.unwrap_or_else(|| self.scaled(usual))
    }

    pub fn scaled(&self, size: u32) -> u32 {
        ((f64::from(size) * self.scale).round() as u32).max(1)
    }
}

impl Shape {
    pub fn plain() -> Shape {
        Shape::parse_from([""])
    }

    pub fn slots(&self) -> u32 {
        self.slots.unwrap_or(match self.action {
            Action::Handler => 16_384,
            Action::Command => 32,
            Action::Http => 256,
        })
    }
}

impl SystemName {
    pub const ALL: [SystemName; 4] =
        [SystemName::Schedd, SystemName::RatchJob, SystemName::Bullmq, SystemName::Quartz];
}

impl fmt::Display for SystemName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}
