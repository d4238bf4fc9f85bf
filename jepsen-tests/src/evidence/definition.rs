//! A job as the harness understands it. Its instants come from the arithmetic here, never from the scheduler's.

use sched_core::job::{Misfire, OnTimeout, Overlap, Route};
use sched_core::time::WallTime;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Ms;

/// The handler that every worker has.
pub const COMMON: &str = "common";
/// The handler that only some workers have, with a limit of its own.
pub const RARE: &str = "rare";
/// The label that only some workers have.
pub const SPECIAL: &str = "special";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    pub work: Work,
    pub schedule: Schedule,
    pub spread: Ms,
    pub parents: Vec<String>,
    pub any_parent: bool,
    pub steps: u32,
    /// Absent for one on each worker.
    pub shards: Option<u32>,
    pub route: Route,
    pub rare: bool,
    pub special: bool,
    pub priority: i32,
    pub overlap: Overlap,
    pub max_runs: u32,
    pub misfire: Misfire,
    pub misfire_after: Ms,
    pub start_within: Option<Ms>,
    pub retries: u32,
    pub backoff: Ms,
    pub max_backoff: Ms,
    pub timeout: Option<Ms>,
    pub on_timeout: OnTimeout,
    pub failover: bool,
    pub outlives_lease: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Schedule {
    Manual,
    Every(Ms),
    /// A cron expression for every so many seconds, which must divide a minute.
    Cron(Ms),
    Delay(Ms),
    At(Ms),
}

/// What the job's handler does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Work {
    /// Differs for each definition of a trial.
    pub tag: u64,
    /// An attempt takes from half of this to all of it.
    pub length: Ms,
    pub checkpoints: u32,
    /// Of a hundred attempts, how many fail, take several times as long, and ignore a cancel.
    pub failures: u32,
    pub hangs: u32,
    pub deaf: u32,
}

/// A job's params, and those that a trigger lays over them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Params {
    pub work: Work,
    pub call: Option<u64>,
}

impl Schedule {
    /// Its instants from one moment to another, both included. A `delay` has none that are known beforehand.
    pub fn instants(self, from: Ms, to: Ms) -> impl Iterator<Item = Ms> {
        let (first, last, period) = match self {
            Schedule::Every(period) => (from + (-from).rem_euclid(period), to, period),
            Schedule::Cron(seconds) => (from + (-from).rem_euclid(seconds * 1000), to, seconds * 1000),
            Schedule::At(at) if at >= from => (at, at.min(to), 1),
            _ => (1, 0, 1),
        };
        (first..=last).step_by(period as usize)
    }

    pub fn has(self, instant: Ms) -> bool {
        self.instants(instant, instant).next().is_some()
    }
}

impl Definition {
    /// A job with the policies that a job file has by default.
    pub fn new(name: &str, schedule: Schedule, work: Work) -> Definition {
        Definition {
            name: name.into(),
            work,
            schedule,
            spread: 0,
            parents: Vec::new(),
            any_parent: false,
            steps: 1,
            shards: Some(1),
            route: Route::Balanced,
            rare: false,
            special: false,
            priority: 0,
            overlap: Overlap::Queue,
            max_runs: 2,
            misfire: Misfire::Once,
            misfire_after: 10_000,
            start_within: None,
            retries: 0,
            backoff: 1000,
            max_backoff: 3_600_000,
            timeout: None,
            on_timeout: OnTimeout::Retry,
            failover: true,
            outlives_lease: false,
        }
    }

    /// Its entry in a job file.
    pub fn to_json(&self) -> Value {
        let span = |millis: Ms| json!(format!("{millis}ms"));
        let handler = if self.rare { RARE } else { COMMON };
        let mut job = json!({
            "name": self.name,
            "on_event": self.name,
            "params": {"work": self.work},
            "shards": self.shards.map_or(json!("all"), |count| json!(count)),
            "route": self.route,
            "priority": self.priority,
            "overlap": self.overlap,
            "misfire": self.misfire,
            "misfire_after": span(self.misfire_after),
            "on_timeout": self.on_timeout,
            "failover": self.failover,
            "on_lease_loss": if self.outlives_lease { "continue" } else { "cancel" },
        });
        let retry = || json!({"max": self.retries, "backoff": span(self.backoff), "max_backoff": span(self.max_backoff)});
        let parents = || if self.any_parent { json!({"any": self.parents}) } else { json!(self.parents) };
        let optional = [
            match self.schedule {
                Schedule::Manual => ("cron", None),
                Schedule::Every(period) => ("every", Some(span(period))),
                Schedule::Cron(seconds) => ("cron", Some(json!(format!("*/{seconds} * * * * ?")))),
                Schedule::Delay(delay) => ("delay", Some(span(delay))),
                Schedule::At(at) => ("at", Some(json!(WallTime(at)))),
            },
            match self.steps {
                1 => ("handler", Some(json!(handler))),
                steps => ("steps", Some(json!(vec![json!({"handler": handler}); steps as usize]))),
            },
            ("spread", (self.spread > 0).then(|| span(self.spread))),
            ("after", (!self.parents.is_empty()).then(parents)),
            ("requires", self.special.then(|| json!({SPECIAL: "yes"}))),
            (
                "max_runs",
                matches!(self.overlap, Overlap::Queue | Overlap::Allow).then(|| json!(self.max_runs)),
            ),
            ("start_within", self.start_within.map(span)),
            ("retry", (self.retries > 0).then(retry)),
            ("timeout", self.timeout.map(span)),
        ];
        for (field, value) in optional {
            value.into_iter().for_each(|value| job[field] = value);
        }
        job
    }
}

impl Params {
    /// Reads a JSON object. Anything else gives the tag 0, which no definition has.
    pub fn parse(json: &str) -> Params {
        serde_json::from_str(json).unwrap_or_default()
    }

    /// What a trigger lays over the job's params, so that its run can be traced to it.
    pub fn of_call(id: u64) -> String {
        json!({"call": id}).to_string()
    }
}
