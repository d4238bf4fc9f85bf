//! A worker whose handler, `note`, keeps its own record of every start. Tests judge the cluster by that record.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sched_client::{Config, Worker};
use tokio::task::JoinHandle;

use super::{Cluster, until};

#[derive(Clone, Debug)]
pub struct Start {
    pub job: String,
    pub instant_ms: i64,
    pub shard: u32,
    pub fence: u64,
    pub at_ms: i64,
}

pub struct Witness {
    starts: Arc<Mutex<Vec<Start>>>,
    worker: JoinHandle<()>,
}

impl Witness {
    /// Two shards five times a second, and none of them ever skipped.
    pub const STEADY: &str =
        "jobs: [{name: steady, every: 200ms, shards: 2, handler: note, misfire: all, overlap: allow}]";

    pub fn new(config: Config) -> Witness {
        let starts = Arc::<Mutex<Vec<Start>>>::default();
        let record = starts.clone();
        let worker = Worker::new(config).lease(Duration::from_secs(120)).handler("note", move |attempt| {
            record.lock().push(Start {
                job: attempt.job().into(),
                instant_ms: attempt.scheduled_at().as_millisecond(),
                shard: attempt.shard(),
                fence: attempt.fence(),
                at_ms: jiff::Timestamp::now().as_millisecond(),
            });
            async { Ok(()) }
        });
        Witness {
            starts,
            worker: tokio::spawn(async { worker.run_until(std::future::pending()).await.unwrap() }),
        }
    }

    /// Applies `STEADY`, and waits until it fires.
    pub async fn steady(cluster: &Cluster) -> Witness {
        let witness = Witness::new(cluster.config("worker"));
        cluster.apply(Witness::STEADY).await;
        witness.sees_firing().await;
        witness
    }

    pub fn starts(&self) -> Vec<Start> {
        self.starts.lock().clone()
    }

    /// Waits for the start of an instant that is still to come.
    pub async fn sees_firing(&self) {
        let now = jiff::Timestamp::now().as_millisecond();
        until("a job fires", async || {
            self.starts.lock().iter().any(|start| start.instant_ms > now).then_some(())
        })
        .await;
    }

    /// Waits until each job's shards have started for every instant from its first until now, and checks that none
    /// started twice or early.
    pub async fn saw_each_once(&self, period_ms: i64, shards: u32) {
        let now = jiff::Timestamp::now().as_millisecond();
        until("every instant has run", async || {
            let mut jobs = BTreeMap::<_, BTreeMap<_, _>>::new();
            for start in self.starts() {
                assert!(start.at_ms >= start.instant_ms, "early: {start:?}");
                let earlier = jobs
                    .entry(start.job.clone())
                    .or_default()
                    .insert((start.instant_ms, start.shard), start.fence);
                assert_eq!(earlier, None, "doubled: {start:?}");
            }
            let is_whole = |started: &BTreeMap<(i64, u32), u64>| {
                let instants = (started.first_key_value().unwrap().0.0..=now).step_by(period_ms as usize);
                instants
                    .flat_map(|instant| (0..shards).map(move |shard| (instant, shard)))
                    .all(|key| started.contains_key(&key))
            };
            (!jobs.is_empty() && jobs.values().all(is_whole)).then_some(())
        })
        .await;
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.worker.abort();
    }
}
