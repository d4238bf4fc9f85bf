//! How a job's open runs bear on its next one.

use crate::job::{JobSpec, Overlap};
use crate::model::Job;
use crate::state::State;
use crate::time::WallTime;

/// How many of the job's runs may have started at once. The others wait their turn.
pub(super) fn concurrency(spec: &JobSpec) -> usize {
    if spec.overlap == Overlap::Allow { spec.open_runs_max() } else { 1 }
}

/// Whether the job was full at `due`. Runs opened since then are the cluster catching up: had it been on time they
/// might have been over, so they are not held against the instant.
pub(super) fn was_full(state: &State, job: &Job, due: WallTime) -> bool {
    let most = job.spec.open_runs_max();
    let open = job.runs.iter().filter_map(|run| state.runs().get(run));
    job.runs.len() >= most
        && open.filter(|open| open.run.opened_at <= due).nth(most.saturating_sub(1)).is_some()
}
