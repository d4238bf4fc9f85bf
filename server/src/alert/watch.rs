//! The leader's task: sweep, write what changed, send what is owed, and record what was heard.
//!
//! It outlives a spell of leadership, so a node that loses the lead for a moment still knows what it has just sent.
//! Each write therefore expects the settings that it was worked out from, in case another leader came between.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use sched_core::event::Setting;
use sched_core::id::JobId;
use sched_core::state::State;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{Instant, sleep, timeout_at};

use super::notice::Notice;
use super::operations::failure_texts;
use super::send::send;
use super::sweep::{self, ChannelName, Owed};
use crate::service::{Result, Service};

const BETWEEN_SWEEPS: Duration = Duration::from_secs(1);
/// With `SLICE_JOBS`, a million jobs take a little over ten seconds.
const BETWEEN_SLICES: Duration = Duration::from_millis(10);
const SLICE_JOBS: usize = 1000;
/// A slice of jobs in trouble ends early, at about this.
const SLICE_TIME: Duration = Duration::from_millis(2);
/// DingTalk and WeCom cut off a robot that sends more than 20 messages a minute.
const BETWEEN_MESSAGES: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);
/// How long a node that has lost the lead waits to regain it and record a delivery.
const RECORD_PATIENCE: Duration = Duration::from_secs(30);

/// Sends alerts whenever this node leads, until it stops.
pub async fn watch(service: Service) {
    let mut watcher = Watcher { service: &service, pauses: HashMap::new(), deliveries: JoinSet::new() };
    service.cluster().stopping().run_until_cancelled(watcher.run()).await;
}

struct Watcher<'a> {
    service: &'a Service,
    pauses: HashMap<ChannelName, Pause>,
    deliveries: JoinSet<Delivery>,
}

/// When a channel may next be sent to.
struct Pause {
    /// Absent while a message is on its way.
    until: Option<Instant>,
    /// The wait after the next failure.
    backoff: Duration,
}

struct Delivery {
    channel: ChannelName,
    owed: Vec<Owed>,
    /// Absent if this node could not try, which is no fault of the channel.
    sent: Option<std::result::Result<(), String>>,
}

impl Watcher<'_> {
    async fn run(&mut self) {
        loop {
            let cluster = self.service.cluster();
            let has_work = cluster.is_leader() && sweep::is_needed(&cluster.state());
            if has_work && let Err(error) = self.sweep().await {
                tracing::debug!("a sweep for alerts broke off: {error}");
            }
            self.rest(BETWEEN_SWEEPS).await;
        }
    }

    async fn sweep(&mut self) -> Result<()> {
        // What is gathered for a channel that is busy now could have been delivered by the sweep's end.
        let busy =
            self.pauses.iter().filter(|(_, pause)| pause.until.is_none_or(|until| until > Instant::now()));
        let busy: HashSet<ChannelName> = busy.map(|(channel, _)| channel.clone()).collect();
        let state = self.service.cluster().state();
        self.write(Vec::new(), sweep::errors_of_deleted_channels(&state)).await?;
        drop(state);
        let (mut owed, mut first) = (HashMap::<_, Vec<Owed>>::new(), JobId(0));
        loop {
            let cluster = self.service.cluster().clone();
            let look = move || {
                let (state, start, mut count) = (cluster.state(), std::time::Instant::now(), 0);
                let slice = sweep::slice(&state, first, cluster.now().wall, || {
                    count += 1;
                    count < SLICE_JOBS && (count % 32 > 0 || start.elapsed() < SLICE_TIME)
                });
                (current(&state, &slice.write), slice)
            };
            let (expect, slice) = spawn_blocking(look).await.map_err(anyhow::Error::from)?;
            self.write(expect, slice.write).await?;
            for (channel, more) in slice.owed.into_iter().filter(|(channel, _)| !busy.contains(channel)) {
                owed.entry(channel).or_default().extend(more);
            }
            let Some(next) = slice.next else { break };
            first = next;
            self.rest(BETWEEN_SLICES).await;
        }
        for (channel, owed) in owed {
            self.pauses
                .entry(channel.clone())
                .or_insert(Pause { until: None, backoff: BETWEEN_MESSAGES })
                .until = None;
            let service = self.service.clone();
            self.deliveries.spawn(async move {
                let sent = deliver(&service, channel.clone(), owed.clone()).await;
                Delivery { channel, owed, sent }
            });
        }
        Ok(())
    }

    /// Waits, and meanwhile records deliveries as they end.
    async fn rest(&mut self, duration: Duration) {
        let end = Instant::now() + duration;
        while let Ok(Some(joined)) = timeout_at(end, self.deliveries.join_next()).await {
            let Ok(delivery) = joined else { continue };
            let deadline = Instant::now() + RECORD_PATIENCE;
            while self.record(&delivery).await.is_err() && Instant::now() < deadline {
                sleep(BETWEEN_SWEEPS).await;
            }
            let Some(pause) = self.pauses.get_mut(&delivery.channel) else { continue };
            let has_failed = matches!(delivery.sent, Some(Err(_)));
            let wait = if has_failed { pause.backoff } else { BETWEEN_MESSAGES };
            let backoff = if has_failed { LONGEST_BACKOFF.min(wait * 2) } else { wait };
            *pause = Pause { until: Some(Instant::now() + wait), backoff };
        }
        tokio::time::sleep_until(end).await;
    }

    async fn record(&self, Delivery { channel: (namespace, name), owed, sent }: &Delivery) -> Result<()> {
        let Some(sent) = sent else { return Ok(()) };
        let (cluster, error) = (self.service.cluster(), &sent.clone().err());
        if let Some(error) = error {
            tracing::warn!(
                "cannot alert channel {name} of namespace {namespace}, and will try again: {error}"
            );
        } else {
            for part in owed.chunks(SLICE_JOBS) {
                let (cluster, name, part) = (cluster.clone(), name.clone(), part.to_vec());
                let heard = spawn_blocking(move || {
                    let state = cluster.state();
                    let write = sweep::heard(&state, &name, &part);
                    (current(&state, &write), write)
                });
                let (expect, write) = heard.await.map_err(anyhow::Error::from)?;
                self.write(expect, write).await?;
            }
        }
        if sweep::delivery_error_of(&cluster.state(), namespace, name) == *error {
            return Ok(());
        }
        self.write(Vec::new(), vec![sweep::delivery_error(namespace, name, error.clone())]).await
    }

    async fn write(&self, expect: Vec<Setting>, write: Vec<Setting>) -> Result<()> {
        if write.is_empty() { Ok(()) } else { Ok(self.service.cluster().set(expect, write).await?) }
    }
}

/// These settings as the state has them.
fn current(state: &State, settings: &[Setting]) -> Vec<Setting> {
    let stored = |Setting { key, .. }: &Setting| Setting {
        key: key.clone(),
        value: state.settings().get(key).cloned(),
    };
    settings.iter().map(stored).collect()
}

async fn deliver(
    service: &Service,
    name: ChannelName,
    owed: Vec<Owed>,
) -> Option<std::result::Result<(), String>> {
    // The quorum check keeps a leader that has been deposed from sending what its successor sends too.
    let (state, history, now) =
        (service.cluster().read().await.ok()?, service.history().clone(), service.cluster().now().wall);
    let compose = move || {
        let channel = state.channel(&name.0, &name.1).cloned();
        (channel, Notice::of(&state, &name, &owed, now, &failure_texts(&history)))
    };
    let (channel, notice) = spawn_blocking(compose).await.ok()?;
    Some(match channel {
        Some(channel) => send(service.cluster(), &channel, &notice).await,
        // It has been deleted, so nobody is left to tell.
        None => Ok(()),
    })
}
