//! The choices that a job makes about where, when and how often its shards run. The planner acts on them.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::error::quoted;
use super::forms::{Forms, deserialize_forms, schema};
use super::units::{Cpu, Memory};
use crate::time::Span;

/// Declares a choice among words, which prints as it is written in a job file.
macro_rules! choice {
    ($(#[$about:meta])* $name:ident { $($(#[$meta:meta])* $variant:ident),+ $(,)? }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($(#[$meta])* $variant),+ }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.serialize(formatter)
            }
        }
    };
}

choice! {
    /// How a worker is chosen for each shard.
    #[non_exhaustive]
    Route {
        /// Spread a run's shards evenly, most free capacity first.
        #[default]
        Balanced,
        /// Consecutive shards in equal blocks over the workers.
        Average,
        /// As `average`, with the workers' order reversed for half of all job names.
        Odevity,
        /// As `average`, starting at a worker that depends on the job's name.
        Rotate,
        /// Each worker in turn.
        RoundRobin,
        /// Any worker, by chance.
        Random,
        /// The same worker each time while it lives, by consistent hash.
        Sticky,
        /// The first worker with room.
        First,
        /// The last worker with room.
        Last,
        /// The worker that this route has chosen least often, over all jobs.
        LeastUsed,
        /// The worker that this route chose longest ago, over all jobs.
        LeastRecent,
    }
}

choice! {
    /// What an instant does while an earlier run is still open.
    #[non_exhaustive]
    Overlap {
        /// Wait for it. Instants beyond `max_runs` are skipped.
        #[default]
        Queue,
        /// Do not run.
        Skip,
        /// Cancel it, then run.
        Replace,
        /// Run beside it, up to `max_runs`.
        Allow,
    }
}

impl Overlap {
    pub(super) fn default_max_runs(self) -> u16 {
        match self {
            Overlap::Queue => 2,
            Overlap::Skip | Overlap::Replace => 1,
            Overlap::Allow => 100,
        }
    }
}

choice! {
    /// What happens to instants that the cluster reaches more than `misfire_after` late.
    Misfire {
        /// Run the newest, and record the rest as missed.
        #[default]
        Once,
        /// Record them as missed.
        Skip,
        /// Run each, in order.
        All,
        /// As `once`, if now plus `timeout` is before the next instant.
        IfTime,
    }
}

choice! {
    /// What follows an attempt that timed out.
    #[non_exhaustive]
    OnTimeout {
        /// Follow the retry policy.
        #[default]
        Retry,
        /// Fail without retrying.
        Fail,
        /// Fail and pause the job.
        Pause,
    }
}

choice! {
    /// What a worker that cannot renew its lease does with the attempt.
    #[non_exhaustive]
    OnLeaseLoss {
        /// Stop it before the lease ends.
        #[default]
        Cancel,
        /// Let it finish, at the risk of overlap.
        Continue,
    }
}

choice! {
    /// Which finished runs history keeps.
    Keep {
        /// Every run.
        #[default]
        All,
        /// Runs that did not succeed.
        Failures,
        /// No run.
        None,
    }
}

/// How many shards a run has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shards {
    Count(u32),
    /// One on each live worker.
    All,
}

impl Default for Shards {
    fn default() -> Shards {
        Shards::Count(1)
    }
}

impl Forms for Shards {
    const EXPECTED: &'static str = "a number of shards, or `all`";

    fn from_text(text: &str) -> Result<Shards, String> {
        if text.eq_ignore_ascii_case("all") {
            return Ok(Shards::All);
        }
        text.parse().map(Shards::Count).map_err(|_| format!("{} is not {}", quoted(text), Self::EXPECTED))
    }
}

impl Serialize for Shards {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Shards::Count(count) => serializer.serialize_u32(*count),
            Shards::All => serializer.serialize_str("all"),
        }
    }
}

schema!(Shards, {"anyOf": [{"type": "integer", "minimum": 1, "maximum": crate::limits::SHARDS}, {"const": "all"}]});

/// The jobs, of the same namespace, whose success fires this one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct After {
    /// Whether the first success for an instant is enough. Otherwise all are awaited.
    pub any: bool,
    pub parents: Vec<Arc<str>>,
}

impl Forms for After {
    const EXPECTED: &'static str = "a job, a list of jobs, or `{any: [...]}`";

    fn from_text(parent: &str) -> Result<After, String> {
        Ok(After { any: false, parents: vec![parent.into()] })
    }

    fn from_list<'de, D: Deserializer<'de>>(list: D) -> Result<After, D::Error> {
        Ok(After { any: false, parents: Vec::deserialize(list)? })
    }

    fn from_map<'de, D: Deserializer<'de>>(map: D) -> Result<After, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Join {
            any: Option<Vec<Arc<str>>>,
            all: Option<Vec<Arc<str>>>,
        }
        match Join::deserialize(map)? {
            Join { any: Some(parents), all: None } => Ok(After { any: true, parents }),
            Join { any: None, all: Some(parents) } => Ok(After { any: false, parents }),
            _ => Err(serde::de::Error::custom("give either `any` or `all`")),
        }
    }
}

impl Serialize for After {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.any {
            serializer.collect_map([("any", &self.parents)])
        } else {
            self.parents.serialize(serializer)
        }
    }
}

schema!(After, {"anyOf": [
    {"type": "string"},
    {"type": "array", "items": {"type": "string"}, "minItems": 1},
    {
        "type": "object",
        "propertyNames": {"enum": ["any", "all"]},
        "additionalProperties": {"type": "array", "items": {"type": "string"}, "minItems": 1},
        "minProperties": 1,
        "maxProperties": 1
    }
]});

deserialize_forms!(Shards, After);

/// What each attempt reserves on its worker. Zero reserves nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "WrittenResources", into = "WrittenResources")]
pub struct Resources {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename = "Quantities", expecting = "a map with `cpu` or `memory`")]
struct WrittenResources {
    /// Cores.
    cpu: Cpu,
    /// Also enforced on commands and scripts.
    memory: Memory,
}

impl From<WrittenResources> for Resources {
    fn from(written: WrittenResources) -> Resources {
        Resources { cpu_millis: written.cpu.0, memory_bytes: written.memory.0 }
    }
}

impl From<Resources> for WrittenResources {
    fn from(resources: Resources) -> WrittenResources {
        WrittenResources { cpu: Cpu(resources.cpu_millis), memory: Memory(resources.memory_bytes) }
    }
}

/// How failed shards run again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a map such as `{max: 3, backoff: 10s}`")]
pub struct Retry {
    /// Retries of each shard, not counting its first attempt.
    pub max: u32,
    /// The wait before the first retry. It doubles each time.
    pub backoff: Span,
    /// The longest wait.
    pub max_backoff: Span,
    /// Give up once the job's next instant has come.
    pub until_next_fire: bool,
}

impl Default for Retry {
    fn default() -> Retry {
        Retry {
            max: 0,
            backoff: Span::from_secs(1),
            max_backoff: Span::from_secs(3600),
            until_next_fire: false,
        }
    }
}

/// Who hears of the job's troubles.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a map such as `{to: [ops]}`")]
pub struct Alert {
    /// Channels of the job's namespace. Without it, those marked `default`; an empty list means nobody.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Vec<String>>,
    /// Also alert when no run has succeeded for this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_success_for: Option<Span>,
}
