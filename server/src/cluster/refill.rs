//! Filling the gaps in this node's history from its peers. A snapshot brings the state, and not how it came about.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use rand::seq::IndexedRandom;
use sched_proto::peer::{IndexRange, NodeReport};
use tokio::task::spawn_blocking;

use super::member::Cluster;
use super::survey::PROBE_WAIT;
use crate::raft::NodeId;

const CHECK_EVERY: Duration = Duration::from_millis(250);

impl Cluster {
    pub(super) async fn keep_history_whole(&self) {
        loop {
            tokio::time::sleep(CHECK_EVERY).await;
            if !self.0.history.gaps().is_empty()
                && let Err(error) = self.refill().await
            {
                tracing::warn!("history is not refilled yet: {error:#}");
            }
        }
    }

    async fn refill(&self) -> Result<()> {
        let (gaps, survey) = (self.0.history.gaps(), self.survey(PROBE_WAIT).await);
        let peers = || survey.reports().filter(|&(id, _)| id != self.id());
        let offer = |(id, report)| gaps.iter().find_map(|gap| part_held(gap, report)).map(|part| (id, part));
        // One that keeps failing must not keep the others from being asked.
        let offers: Vec<_> = peers().filter_map(offer).collect();
        let chosen = offers.choose(&mut rand::rng()).cloned();
        if let Some((peer, part)) = chosen {
            return self.fetch(peer, part).await;
        }
        let end = gaps.iter().map(|gap| gap.end).max().unwrap_or(0);
        let is_past = |id: &NodeId| survey.report(*id).is_some_and(|report| report.applied_index + 1 >= end);
        if survey.is_voter(self.id()) && survey.answers.keys().all(is_past) && self.0.history.gaps() == gaps {
            tracing::warn!("no node has the history of log indexes {gaps:?}; it is given up");
            let (history, now) = (self.0.history.clone(), self.now().wall);
            spawn_blocking(move || history.abandon_gaps(now)).await??;
        }
        Ok(())
    }

    async fn fetch(&self, peer: NodeId, part: Range<u64>) -> Result<()> {
        let request = IndexRange { start: part.start, end: part.end };
        let mut chunks = self.0.links.peer(peer).bulk.export_history(request).await?.into_inner();
        while let Some(chunk) = chunks.message().await? {
            let history = self.0.history.clone();
            spawn_blocking(move || history.import(&chunk.data)).await??;
        }
        tracing::info!("filled the history of log indexes {part:?} from node {peer}");
        Ok(())
    }
}

/// The first stretch of the gap that a peer has. Its own gaps come in order.
fn part_held(gap: &Range<u64>, peer: &NodeReport) -> Option<Range<u64>> {
    let mut part = gap.start..gap.end.min(peer.applied_index + 1);
    for lacking in &peer.history_gaps {
        if lacking.start <= part.start {
            part.start = part.start.max(lacking.end);
        } else {
            part.end = part.end.min(lacking.start);
        }
    }
    (!part.is_empty()).then_some(part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asks_a_peer_only_for_what_it_has() {
        let held = |applied_index, lacking: &[(u64, u64)]| {
            let history_gaps = lacking.iter().map(|&(start, end)| IndexRange { start, end }).collect();
            part_held(&(10..50), &NodeReport { applied_index, history_gaps, ..NodeReport::default() })
        };
        assert_eq!(held(99, &[]), Some(10..50));
        assert_eq!(held(29, &[(1, 5)]), Some(10..30));
        assert_eq!(held(99, &[(5, 20), (30, 40)]), Some(20..30));
        assert_eq!(held(99, &[(1, 60)]), None);
    }
}
