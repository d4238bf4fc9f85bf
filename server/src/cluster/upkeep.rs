//! What a node does by itself, for as long as it runs.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use sched_proto::peer::Digest;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::sleep;

use super::digests::outvoted;
use super::error::ClusterError;
use super::member::Cluster;
use super::settings::{FEATURE_LEVEL_KEY, check_feature_level, feature_level};
use super::survey::{PROBE_WAIT, Survey};
use crate::halt::{REPLACE, halt};
use crate::raft::{Command, NodeId};

const SURVEY_EVERY: Duration = Duration::from_millis(500);
/// While the clock is not trusted, nothing fires here, so peers are asked more often.
const DOUBT_EVERY: Duration = Duration::from_millis(50);
const LOG_CHECK_EVERY: Duration = Duration::from_millis(200);
const DISK_CHECK_EVERY: Duration = Duration::from_secs(5);
/// Hashing the state takes at most one part in this many of a core.
const DIGEST_SHARE: u32 = 100;

impl Cluster {
    pub(super) async fn keep_surveying(&self) {
        // The leader's duties may wait long for a quorum, and the clock guard must not go hungry meanwhile.
        let mut duties = JoinSet::new();
        let (mut troubles, mut was_rolled_back) = (BTreeMap::new(), false);
        loop {
            let survey = self.survey(PROBE_WAIT).await;
            self.check_self(&survey);
            self.log_changes(&survey, &mut troubles);
            self.log_rollback(&mut was_rolled_back);
            duties.try_join_next();
            if duties.is_empty() && self.0.raft.is_leader() {
                duties.spawn(self.clone().do_leaders_duties(survey));
            }
            let began = Instant::now();
            sleep(DOUBT_EVERY).await;
            while began.elapsed() < SURVEY_EVERY && self.now().trusted {
                sleep(DOUBT_EVERY).await;
            }
        }
    }

    /// Says once when a peer stops answering or this node's clock falls into doubt, and once when that is over.
    fn log_changes(&self, survey: &Survey, troubles: &mut BTreeMap<NodeId, bool>) {
        let is_heard = survey.is_voter(self.id()) && survey.reports().count() >= survey.majority();
        for (&id, answer) in &survey.answers {
            let is_own = id == self.id();
            let is_troubled = if is_own { !self.now().trusted } else { answer.is_err() };
            if (is_own && !is_heard) || troubles.insert(id, is_troubled).unwrap_or(false) == is_troubled {
                continue;
            }
            match answer {
                Err(why) => tracing::warn!("node {id} does not answer: {why}"),
                Ok(_) if !is_own => tracing::info!("node {id} answers"),
                Ok(_) if is_troubled => tracing::warn!("this node's clock is in doubt, so it fires nothing"),
                Ok(_) => tracing::info!("this node's clock is trusted"),
            }
        }
    }

    fn check_self(&self, survey: &Survey) {
        let joined = self.0.config.joined.unwrap_or(0);
        if survey
            .reports()
            .any(|(_, report)| report.members_index > joined && !report.members.contains(&self.id()))
        {
            self.0.removed.cancel();
        }
        let voters = survey.reports().filter(|&(id, _)| survey.is_voter(id)).map(|(_, report)| report);
        if let Some(index) = survey.report(self.id()).and_then(|own| outvoted(own, voters, survey.majority()))
        {
            halt(format_args!(
                "its state at log index {index} is not the majority's. Keep its folder for study, and {REPLACE}"
            ));
        }
        check_feature_level(&self.state()).unwrap_or_else(|error| halt(error));
    }

    async fn do_leaders_duties(self, survey: Survey) {
        let duties = async {
            if !self.now().trusted && self.successor(&survey).is_some() {
                return self.transfer_leader(None).await.map(drop);
            }
            self.tend_membership(&survey).await?;
            self.raise_feature_level(&survey).await
        };
        if let Err(error) = duties.await {
            tracing::debug!("a duty of the leader's must wait: {error}");
        }
    }

    async fn raise_feature_level(&self, survey: &Survey) -> Result<(), ClusterError> {
        let level_of = |&id| survey.report(id).map_or(0, |report| report.feature_level);
        let (supported, state) = (survey.answers.keys().map(level_of).min().unwrap_or(0), self.state());
        if supported > feature_level(&state) {
            self.set_number(&state, FEATURE_LEVEL_KEY, supported.into()).await?;
            tracing::info!("every node supports feature level {supported}, so the cluster now uses it");
        }
        Ok(())
    }

    /// Takes a snapshot when enough log has gathered, in proportion to what a snapshot costs, and purges behind it.
    /// Some log is kept, so that a follower that is a little behind needs no snapshot.
    pub(super) async fn keep_log_short(&self) {
        let (log, least) = (&self.0.log, self.0.config.snapshot_bytes);
        let mut purged_behind = None;
        loop {
            sleep(LOG_CHECK_EVERY).await;
            let snapshot = self.0.raft.metrics().borrow_watched().snapshot;
            let gathered = log.bytes_from(snapshot.next_index());
            let has_news = self.0.machine.index() >= snapshot.next_index();
            if has_news && gathered >= least && gathered >= self.0.machine.snapshots().size() / 2 {
                let _ = self.0.raft.trigger().snapshot().await;
            }
            if std::mem::replace(&mut purged_behind, snapshot) != snapshot
                && let Some(index) = snapshot.and_then(|snapshot| log.index_behind(snapshot.index, least / 2))
            {
                let _ = self.0.raft.trigger().purge_log(index).await;
            }
        }
    }

    pub(super) async fn keep_asking_for_digests(&self) {
        loop {
            sleep(Duration::from_millis(self.0.config.digest_ms).max(self.0.digests.cost() * DIGEST_SHARE))
                .await;
            let digested = self.0.digests.latest().last().map(|digest| digest.index);
            if self.is_leader() && digested != Some(self.0.machine.index()) {
                let _ = self.0.raft.write(Command::Digest).await;
            }
        }
    }

    pub(super) async fn keep_taking_digests(&self) {
        loop {
            let (index, state) = self.0.machine.next_to_digest().await;
            let began = Instant::now();
            if let Ok(hash) = spawn_blocking(move || state.digest().to_vec()).await {
                self.0.digests.add(Digest { index, hash: hash.into() }, began.elapsed());
            }
        }
    }

    pub(super) async fn keep_measuring_disk(&self) {
        loop {
            sleep(DISK_CHECK_EVERY).await;
            let cluster = self.clone();
            if let Ok(usage) = spawn_blocking(move || cluster.0.data.usage()).await {
                *self.0.disk.lock() = usage;
            }
        }
    }
}
