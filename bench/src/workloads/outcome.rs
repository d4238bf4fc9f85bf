//! What a trial found, and whether that passes.

use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::options::{Options, SystemName, Workload};
use crate::stage::{self, Usage};
use crate::tally::Counts;

#[derive(Clone, Serialize)]
pub struct Outcome {
    pub workload: Workload,
    pub system: SystemName,
    pub jobs: u32,
    #[serde(flatten)]
    pub counts: Counts,
    /// All server processes together.
    pub rss_mb: f64,
    #[serde(flatten)]
    figures: Map<String, Value>,
    /// Why it does not pass. Empty if it does.
    pub failures: Vec<String>,
    #[serde(skip)]
    usage: Vec<Usage>,
}

impl Outcome {
    /// `usage` is each process's CPU time while it was measured, and its memory at the end.
    pub fn new(
        workload: Workload,
        options: &Options,
        jobs: u32,
        counts: Counts,
        usage: Vec<Usage>,
    ) -> Outcome {
        let (system, rss_mb) = (options.system, stage::server_rss_mb(&usage));
        let cpu: Map<_, _> =
            usage.iter().map(|process| (process.name.clone(), rounded(process.cpu_seconds).into())).collect();
        let figures = Map::from_iter([("cpu_seconds".into(), cpu.into())]);
        Outcome { workload, system, jobs, counts, rss_mb, figures, failures: Vec::new(), usage }
    }

    pub fn named(self, workload: Workload) -> Outcome {
        Outcome { workload, ..self }
    }

    /// Adds a figure that is particular to the workload.
    pub fn with(mut self, name: &str, figure: impl Serialize) -> Outcome {
        self.figures.insert(name.into(), json!(figure));
        self
    }

    pub fn require(mut self, holds: bool, otherwise: impl Into<String>) -> Outcome {
        self.failures.extend((!holds).then(|| otherwise.into()));
        self
    }

    /// Requires a figure to be under a limit. NaN is under none.
    pub fn require_under(self, what: &str, figure: f64, limit: f64) -> Outcome {
        self.require(figure < limit, format!("{what} is {}, not under {limit}", rounded(figure)))
    }

    /// Everything must run, once. A peer may lose or double one in a thousand.
    pub fn require_all_ran(self) -> Outcome {
        let Counts { expected, lost, duplicates, unexpected, .. } = self.counts;
        let allowed = if self.system == SystemName::Schedd { 0 } else { expected / 1000 };
        self.require(lost <= allowed, format!("{lost} of {expected} did not run"))
            .require(duplicates <= allowed, format!("{duplicates} ran twice"))
            .require(unexpected <= allowed, format!("{unexpected} ran that were not due"))
    }

    pub fn require_on_time(self) -> Outcome {
        let p99_ms = self.counts.p99_ms;
        self.require_under("p99 lateness in ms", p99_ms, f64::from(crate::tally::ON_TIME_US) / 1000.0)
    }

    /// Says where the CPU went, then prints the JSON line.
    pub fn print(&self) {
        let total = (
            "all",
            self.usage.iter().map(|process| process.cpu_seconds).sum(),
            self.usage.iter().map(|process| process.rss_mb).sum(),
        );
        let rows = self.usage.iter().map(|process| (&*process.name, process.cpu_seconds, process.rss_mb));
        for (name, cpu_seconds, rss_mb) in rows.chain([total]).filter(|_| !self.usage.is_empty()) {
            let each = (self.counts.ran > 0)
                .then(|| format!("{:9.2} µs a run", cpu_seconds * 1e6 / self.counts.ran as f64));
            eprintln!("  {name:9}{cpu_seconds:8.2} s of CPU{}{rss_mb:8.0} MB", each.unwrap_or_default());
        }
        println!("{}", json!(self));
    }
}

pub fn rounded(figure: f64) -> f64 {
    (figure * 100.0).round() / 100.0
}
