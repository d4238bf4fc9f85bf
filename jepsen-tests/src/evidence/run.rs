//! A row of history, as the public API gives it.

use serde::de::DeserializeOwned;
use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

use super::Ms;

/// More than a job has in any trial. Only a clock that was years ahead makes a longer range.
const INSTANTS: u64 = 1_000_000;

/// A run, or a range of instants that had none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: u64,
    pub job: String,
    pub job_id: u64,
    pub version: u32,
    /// Its instant, or the first of the range.
    pub instant: Ms,
    /// The last instant of a range, and how many it has.
    pub range: Option<(Ms, u64)>,
    pub cause: Cause,
    pub state: State,
    pub reason: Option<Reason>,
    pub trigger: Option<String>,
    /// The id of the call, in its params.
    pub call: Option<u64>,
    pub parent: Option<u64>,
    pub blocked_by: Option<u64>,
    pub reopened: u32,
    /// For a range, both are when its last instant was decided.
    pub opened: Ms,
    pub ended: Option<Ms>,
    pub shards: Vec<Shard>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Shard {
    pub step: u32,
    pub shard: u32,
    pub attempts: Vec<Attempt>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub fence: u64,
    pub worker: String,
    pub cause: Cause,
    pub outcome: Outcome,
    /// It ended because the cluster expired its worker.
    pub expired: bool,
    /// Its worker stopped it in order to shut down.
    pub handed_back: bool,
    pub started: Ms,
    pub ended: Option<Ms>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    #[default]
    Scheduled,
    Misfire,
    Manual,
    Event,
    Parent,
    Backfill,
    Failover,
    Retry,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    #[default]
    Waiting,
    Running,
    Succeeded,
    Failed,
    Cancelled,
    Skipped,
    Missed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    Error,
    Lost,
    #[serde(rename = "timed out")]
    TimedOut,
    Requested,
    Replaced,
    #[serde(rename = "job deleted")]
    JobDeleted,
    Overlap,
    Misfire,
    #[serde(rename = "not started")]
    NotStarted,
    Paused,
    /// One that nothing in a trial gives cause for.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    #[default]
    Running,
    Succeeded,
    Failed,
    Cancelled,
    Lost,
    Abandoned,
    #[serde(rename = "timed out")]
    TimedOut,
}

/// Reads one of the API's words.
pub fn word<T: DeserializeOwned>(word: &str) -> T {
    T::deserialize(StrDeserializer::<Error>::new(word)).expect("the API uses only its documented words")
}

impl Run {
    /// Whether it is the verdict on instants of the job's own schedule.
    pub fn is_scheduled(&self) -> bool {
        matches!(self.cause, Cause::Scheduled | Cause::Misfire)
    }

    /// The instants that it claims. Every schedule of a trial is evenly spaced.
    pub fn instants(&self) -> impl Iterator<Item = Ms> + use<> {
        let (first, (last, count)) = (self.instant, self.range.unwrap_or((self.instant, 1)));
        let spaces = (count as Ms - 1).max(1);
        (0..count.min(INSTANTS) as Ms).map(move |nth| first + (last - first) / spaces * nth)
    }

    pub fn attempts(&self) -> impl Iterator<Item = (&Shard, &Attempt)> {
        self.shards.iter().flat_map(|shard| shard.attempts.iter().map(move |attempt| (shard, attempt)))
    }
}

impl Attempt {
    /// Whether this failure text is the one for a worker that was shutting down.
    pub fn tells_of_hand_back(message: Option<&str>) -> bool {
        message.is_some_and(|message| message.starts_with("handed back"))
    }

    /// Whether this failure text is the one for an expired lease.
    pub fn tells_of_expiry(message: Option<&str>) -> bool {
        message.is_some_and(|message| message.contains("lease expired"))
    }
}
