//! The definition of a job.
//!
//! Its fields are those of a job file, one for one, so that a single derive gives every format. A million live in
//! memory, so whatever is rare costs one word until it is used.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::action::{Action, Command, Fetch, Http, Script, Step};
use super::params::{self, Params, ShardParams};
use super::policy::{
    After, Alert, Keep, Misfire, OnLeaseLoss, OnTimeout, Overlap, Resources, Retry, Route, Shards,
};
use super::redact;
use super::shared;
use super::text_map::TextMap;
use super::zone::Zone;
use crate::limits;
use crate::time::{Span, WallTime};

/// The namespace, and the app, of whatever names none.
pub const DEFAULT_NAME: &str = "default";

pub(super) fn default_name() -> Arc<str> {
    static SHARED: LazyLock<Arc<str>> = LazyLock::new(|| DEFAULT_NAME.into());
    SHARED.clone()
}

fn default_misfire_after() -> Span {
    Span::from_secs(10)
}

fn default_failover() -> bool {
    true
}

/// A job: when it fires, what it does, and the policies for its runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(remote = "Self", deny_unknown_fields, expecting = "a job: a map with `name` and an action")]
#[schemars(rename = "Job")]
pub struct JobSpec {
    /// Unique in the namespace. Any script, without `/` or control characters.
    pub name: Arc<str>,
    /// Scopes names, tokens, calendars and channels.
    #[serde(default = "default_name", deserialize_with = "shared::text")]
    pub namespace: Arc<str>,
    /// The workers that run the job.
    #[serde(default = "default_name", deserialize_with = "shared::text")]
    pub app: Arc<str>,
    /// Free text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<Box<String>>,
    /// Groups jobs, and selects them for bulk commands.
    #[serde(default, skip_serializing_if = "TextMap::is_empty")]
    pub labels: TextMap,
    /// Left out, the job stays as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub paused: Option<bool>,

    /// A schedule in the Quartz, Spring or Unix form.
    #[serde(default, deserialize_with = "shared::optional", skip_serializing_if = "Option::is_none")]
    pub cron: Option<Arc<str>>,
    /// A fixed rate, counted from `starts` or else from the Unix epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<Span>,
    /// Fire at once, then this long after each run ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<Span>,
    /// Fire once, at this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub at: Option<Box<WallTime>>,
    /// Fire when this event is published.
    #[serde(default, deserialize_with = "shared::optional", skip_serializing_if = "Option::is_none")]
    pub on_event: Option<Arc<str>>,
    /// Fire when these jobs have succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Box<After>>,
    /// The zone of `cron`, of the calendar, and of times written without an offset.
    #[serde(default)]
    pub timezone: Zone,
    /// The schedule has no instant before this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub starts: Option<Box<WallTime>>,
    /// The schedule has no instant after this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub ends: Option<Box<WallTime>>,
    /// The schedule has instants only on the days of this calendar.
    #[serde(default, deserialize_with = "shared::optional", skip_serializing_if = "Option::is_none")]
    pub calendar: Option<Arc<str>>,
    /// Start up to this much later, by a stable hash of the name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread: Option<Span>,

    /// A function in a library worker.
    #[serde(default, deserialize_with = "shared::optional", skip_serializing_if = "Option::is_none")]
    pub handler: Option<Arc<str>>,
    /// A shell line, or a program and its arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command: Option<Box<Command>>,
    /// Source text and its interpreter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<Box<Script>>,
    /// An HTTP call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<Box<Http>>,
    /// Actions in order. Each starts when all shards of the one before have succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<Box<Vec<Step>>>,
    /// A number, or `all` for one on each live worker.
    #[serde(default)]
    pub shards: Shards,
    /// A text for each shard.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard_params: Option<Box<ShardParams>>,
    /// Values for the action. `${sharding}`, `${shardingCount}` and `${triggerTime}` are replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<Params>,
    /// Variables for commands and scripts. `${env:NAME}` is resolved on the worker.
    #[serde(default, skip_serializing_if = "TextMap::is_empty")]
    pub env: TextMap,
    /// The folder in which commands and scripts run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<Box<String>>,
    /// The standard input of commands and scripts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<Box<String>>,
    /// The Unix user that runs commands and scripts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<Box<String>>,
    /// A file for commands and scripts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fetch: Option<Box<Fetch>>,

    /// How a worker is chosen for each shard.
    #[serde(default)]
    pub route: Route,
    /// Labels that the worker must have.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<TextMap>")]
    pub requires: Option<Box<BTreeMap<String, String>>>,
    /// What each attempt reserves on its worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Box<Resources>>,
    /// Higher goes first when capacity is short.
    #[serde(default)]
    pub priority: i32,
    /// What an instant does while an earlier run is still open.
    #[serde(default)]
    pub overlap: Overlap,
    /// The most open runs: 2 for `queue` and 100 for `allow`, unless given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_runs: Option<u16>,
    /// What happens to instants that the cluster reaches late.
    #[serde(default)]
    pub misfire: Misfire,
    /// How late an instant must be to count as a misfire.
    #[serde(default = "default_misfire_after")]
    pub misfire_after: Span,
    /// A run that no worker has started by then is missed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_within: Option<Span>,
    /// How failed shards run again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Box<Retry>>,
    /// The longest that one attempt may take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    /// What follows an attempt that timed out.
    #[serde(default)]
    pub on_timeout: OnTimeout,
    /// Whether a lost worker's unfinished shards run again elsewhere.
    #[serde(default = "default_failover")]
    pub failover: bool,
    /// What a worker that cannot renew its lease does with the attempt.
    #[serde(default)]
    pub on_lease_loss: OnLeaseLoss,
    /// Which finished runs history keeps.
    #[serde(default)]
    pub history: Keep,
    /// Who hears of the job's troubles.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alert: Option<Box<Alert>>,
}

// With the two counts of an `Arc`, a job must fit the allocator's block of 384 bytes; the next is 448.
const _: () = assert!(size_of::<JobSpec>() <= 368);

// The default of `max_runs` depends on another field, which a derive cannot say. These two wrap the derived
// functions to write it out, and to fold it back.
impl Serialize for JobSpec {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Stored<'a> {
            #[serde(flatten, serialize_with = "JobSpec::serialize")]
            job: &'a JobSpec,
            #[serde(skip_serializing_if = "Option::is_none")]
            max_runs: Option<u16>,
        }
        let max_runs = self.max_runs.is_none().then(|| self.overlap.default_max_runs());
        Stored { job: self, max_runs }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for JobSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<JobSpec, D::Error> {
        let mut job = JobSpec::deserialize(deserializer)?;
        job.max_runs = job.max_runs.filter(|max_runs| *max_runs != job.overlap.default_max_runs());
        Ok(job)
    }
}

impl Default for JobSpec {
    fn default() -> JobSpec {
        static BLANK: LazyLock<JobSpec> =
            LazyLock::new(|| serde_json::from_str(r#"{"name":""}"#).expect("only the name has no default"));
        BLANK.clone()
    }
}

impl JobSpec {
    /// A job with every default, and no action yet.
    pub fn new(name: impl Into<Arc<str>>) -> JobSpec {
        JobSpec { name: name.into(), ..JobSpec::default() }
    }

    /// The most runs that may be open at once.
    pub fn open_runs_max(&self) -> usize {
        match (self.overlap, self.max_runs) {
            (Overlap::Queue | Overlap::Allow, Some(max_runs)) => {
                (max_runs as usize).clamp(1, limits::OPEN_RUNS)
            }
            _ => self.overlap.default_max_runs() as usize,
        }
    }

    /// Whether it has `cron`, `every`, `delay` or `at`.
    pub fn has_schedule(&self) -> bool {
        self.cron.is_some() || self.every.is_some() || self.delay.is_some() || self.at.is_some()
    }

    /// 1 for a job with a plain action.
    pub fn step_count(&self) -> u32 {
        self.steps.as_ref().map_or(1, |steps| steps.len().max(1) as u32)
    }

    /// The action of a step, counted from 0. Where there is none, it is a handler that no worker has.
    pub fn action(&self, step: u32) -> Action<'_> {
        let action = match &self.steps {
            Some(steps) => steps.get(step as usize).and_then(|step| step.actions().next()),
            None => self.plain_actions().next(),
        };
        action.unwrap_or(Action::Handler(""))
    }

    /// The action of each step, in order.
    pub fn actions(&self) -> impl Iterator<Item = Action<'_>> {
        (0..self.step_count()).map(|step| self.action(step))
    }

    pub(super) fn plain_actions(&self) -> impl Iterator<Item = Action<'_>> {
        let (script, http) = (self.script.as_deref(), self.http.as_deref());
        Action::among(self.handler.as_deref(), self.command.as_deref(), script, http)
    }

    /// The shard's param, or an empty text.
    pub fn shard_param(&self, shard: u32) -> &str {
        self.shard_params.as_ref().map_or("", |params| params.get(shard))
    }

    /// The params of one shard as a JSON object, or an empty text if there are none. `overrides`, a JSON
    /// object too, wins key by key.
    pub fn params_for(&self, overrides: Option<&str>, shard: u32, shards: u32, instant: WallTime) -> String {
        let fill = |json: &str| params::fill(json, shard, shards, instant);
        match (self.params.as_ref().map(Params::as_json), overrides.filter(|json| !json.is_empty())) {
            (None, None) => String::new(),
            (Some(json), None) | (None, Some(json)) => fill(json),
            (Some(base), Some(overrides)) => fill(&params::merge([base, overrides])),
        }
    }

    /// The job as viewers see it: without the values of variables and headers, or credentials in URLs.
    pub fn redacted(&self) -> JobSpec {
        let mut job = self.clone();
        job.env = redact::values(&job.env);
        let in_steps = job.steps.iter_mut().flat_map(|steps| steps.iter_mut());
        for http in in_steps.filter_map(|step| step.http.as_mut()).chain(job.http.as_deref_mut()) {
            http.headers = redact::values(&http.headers);
            http.url = redact::url(&http.url);
        }
        if let Some(fetch) = &mut job.fetch {
            fetch.url = redact::url(&fetch.url);
        }
        job
    }
}
