//! Prometheus metrics, read from this node's own state when they are asked for, so that they cost nothing between
//! scrapes. No label holds a user's text: a million jobs make no more series than one.

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::response::Response;
use axum::routing::get;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use sched_core::model::{Job, RunState};
use sched_core::schedule::spread_offset;
use sched_core::state::State;
use sched_core::time::WallTime;

use super::http::respond;
use crate::auth::Need;
use crate::cluster::Figures;
use crate::error::ApiError;
use crate::history::{LATENESS_BOUNDS_MS, Tally};
use crate::service::{Result, Service, Session, is_failing};

pub fn routes() -> Router<Service> {
    let reported = Arc::<Mutex<Tally>>::default();
    Router::new().route("/metrics", get(move |session| serve(session, reported.clone())))
}

async fn serve(session: Session, reported: Arc<Mutex<Tally>>) -> Result<Response> {
    let (cluster, history, now) = (session.service().cluster(), session.service().history(), session.now());
    let (figures, mut totals, gaps) = (cluster.figures(), history.totals(), history.gaps().len());
    let state = session.clone().local().read(Need::View).await?;
    if !session.grant().token().namespaces.is_empty() {
        return Err(ApiError::forbidden(
            "metrics cover every namespace; use a viewer's token that is not limited",
        ));
    }
    let text = session.compute(move || {
        // A monthly job's missed instant would otherwise not count until its range closed, a month later. A range
        // that closes between the two readings is in neither, and a counter must not dip for that.
        state.jobs().values().filter_map(Job::gap).for_each(|gap| totals.note(gap.verdict.state, gap.count));
        let totals = {
            let mut reported = reported.lock();
            reported.raise_to(&totals);
            reported.clone()
        };
        let mut registry = Registry::default();
        registry.register_collector(Box::new(Scrape {
            census: Census::of(&state, now),
            figures,
            totals,
            gaps,
        }));
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &registry).map_err(anyhow::Error::from)?;
        Ok(text)
    });
    Ok(respond("application/openmetrics-text; version=1.0.0; charset=utf-8", text.await?.into()))
}

/// What the state holds, counted.
#[derive(Debug, Default)]
struct Census {
    active_jobs: u64,
    paused_jobs: u64,
    failing_jobs: u64,
    overdue_ms: u64,
    waiting_runs: u64,
    running_runs: u64,
    longest_wait_ms: u64,
    active_workers: u64,
    drained_workers: u64,
    stopping_workers: u64,
    slots: u64,
    busy_slots: u64,
    is_held: bool,
}

impl Census {
    fn of(state: &State, now: WallTime) -> Census {
        let mut census = Census { is_held: state.counters().held_since.is_some(), ..Census::default() };
        for job in state.jobs().values() {
            *if job.pause().is_some() { &mut census.paused_jobs } else { &mut census.active_jobs } += 1;
            census.failing_jobs += u64::from(is_failing(job));
            // A job with open runs may be waiting for room, which is its own policy and no fault of the cluster.
            if let Some(due) = job.next_due.filter(|due| *due < now && job.runs.is_empty()) {
                census.overdue_ms =
                    census.overdue_ms.max(now.since(due + spread_offset(&job.spec)).as_millis());
            }
        }
        for run in state.runs().values().map(|open| &open.run) {
            census.busy_slots += run.shards.iter().filter(|shard| shard.leased().is_some()).count() as u64;
            if run.state == RunState::Waiting {
                census.waiting_runs += 1;
                census.longest_wait_ms = census.longest_wait_ms.max(now.since(run.opened_at).as_millis());
            } else {
                census.running_runs += 1;
            }
        }
        for worker in state.workers().values() {
            *match (worker.offer.draining, worker.drained) {
                (true, _) => &mut census.stopping_workers,
                (false, true) => &mut census.drained_workers,
                (false, false) => &mut census.active_workers,
            } += 1;
            census.slots += u64::from(worker.offer.slots);
        }
        census
    }
}

#[derive(Debug)]
struct Scrape {
    census: Census,
    figures: Figures,
    totals: Tally,
    gaps: usize,
}

/// A gauge's name and help, with its value for each state.
type ByState = (&'static str, &'static str, Vec<(&'static str, u64)>);

fn seconds(millis: u64) -> f64 {
    millis as f64 / 1000.0
}

impl Scrape {
    #[rustfmt::skip]
    fn plain(&self) -> Vec<(MetricType, &'static str, &'static str, f64)> {
        use MetricType::{Counter, Gauge};
        let (census, raft, flag) = (&self.census, &self.figures, |set: bool| f64::from(u8::from(set)));
        vec![
            (Gauge, "schedd_jobs_failing", "Jobs that have failed or missed since their last success", census.failing_jobs as f64),
            (Gauge, "schedd_fire_overdue_seconds", "How long the oldest instant without a verdict has been due", seconds(census.overdue_ms)),
            (Gauge, "schedd_longest_wait_seconds", "How long the oldest waiting run has waited", seconds(census.longest_wait_ms)),
            (Gauge, "schedd_slots", "Slots that workers offer", census.slots as f64),
            (Gauge, "schedd_slots_busy", "Attempts that hold a lease", census.busy_slots as f64),
            (Gauge, "schedd_worker_streams", "Workers connected to this node as the leader", raft.worker_streams as f64),
            (Gauge, "schedd_firing_held", "1 while a restored cluster waits to be released", flag(census.is_held)),
            (Gauge, "schedd_clock_trusted", "1 while this node trusts its wall clock", flag(raft.clock_trusted)),
            (Gauge, "schedd_history_gaps", "Parts of history that this node must still fetch", self.gaps as f64),
            (Gauge, "schedd_raft_is_leader", "1 on the leader", flag(raft.is_leader)),
            (Gauge, "schedd_raft_has_leader", "1 while this node knows a leader", flag(raft.leader.is_some())),
            (Gauge, "schedd_raft_term", "The Raft term", raft.term as f64),
            (Gauge, "schedd_raft_last_log_index", "The last entry of this node's log", raft.last_log_index as f64),
            (Gauge, "schedd_raft_applied_index", "The last entry that this node has applied", raft.applied_index as f64),
            (Gauge, "schedd_raft_snapshot_index", "The last entry of this node's snapshot", raft.snapshot_index as f64),
            (Gauge, "schedd_raft_log_bytes", "The log that has not been purged", raft.log_bytes as f64),
            (Counter, "schedd_raft_leader_changes", "Changes of leader that this node has seen", raft.leader_changes as f64),
            (Counter, "schedd_raft_snapshots_built", "Snapshots that this node has written", raft.snapshots_built as f64),
            (Counter, "schedd_raft_snapshots_installed", "Snapshots that this node has taken from a leader", raft.snapshots_installed as f64),
            (Counter, "schedd_raft_commits", "Batches that this node proposed and saw applied", raft.commits as f64),
            (Counter, "schedd_raft_commit_seconds", "The time that those batches took", raft.commit_seconds),
        ]
    }

    #[rustfmt::skip]
    fn by_state(&self) -> [ByState; 3] {
        let census = &self.census;
        [
            ("schedd_jobs", "Jobs", vec![("active", census.active_jobs), ("paused", census.paused_jobs)]),
            ("schedd_open_runs", "Runs that have not ended", vec![("waiting", census.waiting_runs), ("running", census.running_runs)]),
            ("schedd_workers", "Workers that hold a lease", vec![("active", census.active_workers), ("drained", census.drained_workers), ("stopping", census.stopping_workers)]),
        ]
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut build =
            encoder.encode_descriptor("schedd_build_info", "This node's release", None, MetricType::Gauge)?;
        build.encode_family(&[("version", env!("CARGO_PKG_VERSION"))])?.encode_gauge(&1i64)?;

        let help = "Runs as they first ended, and instants that were skipped or missed";
        let mut runs = encoder.encode_descriptor("schedd_runs", help, None, MetricType::Counter)?;
        for state in RunState::ALL.iter().filter(|state| **state > RunState::Running) {
            let (labels, count) = ([("state", state.as_str())], self.totals.count(*state));
            runs.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }

        let help = "Later ends of runs that were retried by hand, or resolved by a late result";
        let mut reopened =
            encoder.encode_descriptor("schedd_reopened_runs", help, None, MetricType::Counter)?;
        for state in [RunState::Succeeded, RunState::Failed, RunState::Cancelled] {
            let (labels, count) = ([("state", state.as_str())], self.totals.count_reopened(state));
            reopened.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
        }

        let help = "From when a scheduled run was due to its first attempt, counted when the run ends";
        let bounds = LATENESS_BOUNDS_MS.map(seconds).into_iter().chain([f64::INFINITY]);
        let steps: Vec<(f64, u64)> = bounds.zip(self.totals.lateness()).collect();
        let (sum, count) = (seconds(self.totals.lateness_sum_ms), self.totals.lateness().sum());
        let mut lateness =
            encoder.encode_descriptor("schedd_lateness_seconds", help, None, MetricType::Histogram)?;
        lateness.encode_histogram::<NoLabelSet>(sum, count, &steps, None)?;

        for (name, help, counts) in self.by_state() {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (state, count) in counts {
                family.encode_family(&[("state", state)])?.encode_gauge(&(count as i64))?;
            }
        }
        for (kind, name, help, value) in self.plain() {
            let mut metric = encoder.encode_descriptor(name, help, None, kind)?;
            match kind {
                MetricType::Counter => metric.encode_counter::<NoLabelSet, _, u64>(&value, None)?,
                _ => metric.encode_gauge(&value)?,
            }
        }
        Ok(())
    }
}
