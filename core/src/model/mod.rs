//! The things that the cluster remembers: jobs, runs, workers and replies. They are plain data, shared by events,
//! `State`, snapshots and history, and their field numbers are part of the stored format.

mod job;
mod reply;
mod run;
mod worker;

pub use job::{Gap, Job, JobDetails, Join, Pause, Source, Trouble};
pub use reply::{Code, Refusal, Remembered, Reply, RequestKey};
pub use run::{
    Attempt, Cause, OpenRun, Outcome, Progress, Reason, Run, RunDetails, RunState, Shard, ShardDetails,
    ShardState, Step, Verdict,
};
pub use worker::{Offer, Worker};
