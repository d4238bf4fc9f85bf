//! The model of Raft: elections, one committed order, and the replicas that follow it.

use std::sync::Arc;

use prost::Message;
use rand::RngExt;
use rand::seq::IndexedRandom;
use sched_core::event::Batch;
use sched_core::state::{Record, SnapshotReader};

use super::{World, convert};
use crate::evidence::{Digest, Leader, Ms};

const BEAT: Ms = 100;
/// Every node takes a digest at each multiple of this index.
const DIGEST_EVERY: usize = 256;
/// Entries that are kept behind the latest snapshot. A node that is further behind is sent the snapshot.
const KEPT: usize = 20;

#[derive(Default)]
pub struct Log {
    entries: Vec<Arc<Batch>>,
    pub term: u64,
    /// The leader of this term, dead or alive.
    pub leader: usize,
    leaderless_for: Ms,
}

impl Log {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Replicas get what was written, not what the leader had in memory.
    pub fn commit(&mut self, batch: &Batch) {
        self.entries.push(Arc::new(Batch::from_bytes(&batch.encode_to_vec()).expect("a batch reads back")));
    }
}

impl World {
    /// Raft's timers: an election if one is due, replication, and one node's look at its peers' clocks.
    pub(super) fn beat(&mut self, count: usize) {
        let leader = self.log.leader;
        if self.nodes[leader].reign.is_some() && self.has_quorum(leader) {
            self.log.leaderless_for = 0;
            for follower in (0..self.nodes.len()).filter(|node| *node != leader) {
                if self.are_in_touch(leader, follower) {
                    self.abdicate(follower);
                    self.replicate(leader, follower);
                }
            }
        } else {
            self.log.leaderless_for += BEAT;
            if self.log.leaderless_for >= self.dice.random_range(BEAT..=900) {
                self.elect_other_than(None);
            }
        }
        self.probe_clocks(count % self.nodes.len());
        self.after(BEAT, move |world| world.beat(count + 1));
    }

    pub(super) fn are_in_touch(&self, one: usize, other: usize) -> bool {
        self.nodes[one].is_running() && self.nodes[other].is_running() && self.network.joins(one, other)
    }

    pub(super) fn has_quorum(&self, node: usize) -> bool {
        2 * (0..self.nodes.len()).filter(|other| self.are_in_touch(node, *other)).count() > self.nodes.len()
    }

    pub(super) fn elect_other_than(&mut self, excluded: Option<usize>) {
        let able: Vec<usize> =
            (0..self.nodes.len()).filter(|node| Some(*node) != excluded && self.has_quorum(*node)).collect();
        if let Some(&winner) = able.choose(&mut self.dice) {
            self.elect(winner);
        }
    }

    /// The old leader is not told. Of what it had proposed, any beginning may turn out to be committed.
    pub(super) fn elect(&mut self, winner: usize) {
        self.abdicate(winner);
        let proposed = std::mem::take(&mut self.nodes[self.log.leader].proposed);
        let survivors = self.dice.random_range(0..=proposed.len());
        proposed.iter().take(survivors).for_each(|batch| self.log.commit(batch));
        (self.log.term, self.log.leader, self.log.leaderless_for) = (self.log.term + 1, winner, 0);
        self.evidence.leaders.push(Leader { at: self.now, node: winner as u64 + 1, term: self.log.term });
        self.nodes[winner].proposed.clear();
        self.begin_epoch(winner);
    }

    fn replicate(&mut self, leader: usize, follower: usize) {
        if self.nodes[follower].applied + KEPT < self.nodes[leader].snapshot.0 {
            // History is not in a snapshot: the node fills its gap from a peer.
            let (snapshot, history) =
                (self.nodes[leader].snapshot.clone(), self.nodes[leader].history.clone());
            (self.nodes[follower].snapshot, self.nodes[follower].history) = (snapshot, history);
            self.load_snapshot(follower);
            self.evidence.snapshot_installs += 1;
        }
        self.catch_up(follower);
    }

    pub(super) fn load_snapshot(&mut self, index: usize) {
        let (node, mut reader) = (&mut self.nodes[index], SnapshotReader::default());
        node.snapshot.1.iter().for_each(|item| reader.push(item).expect("a snapshot reads back"));
        (node.state, node.applied) = (reader.finish(), node.snapshot.0);
        self.note_digest(index);
    }

    /// Applies all that is committed, and says whether the last batch was accepted.
    pub(super) fn catch_up(&mut self, index: usize) -> bool {
        let (mut accepted, mut records) = (true, Vec::new());
        while let Some(batch) = self.log.entries.get(self.nodes[index].applied) {
            let node = &mut self.nodes[index];
            accepted = node.state.apply(batch, &mut records);
            node.applied += 1;
            let (through, rows) = &mut node.history;
            for record in records.drain(..).filter(|_| node.applied > *through) {
                let id = match &record {
                    Record::Run { run, .. } => run.id,
                    Record::Gap { gap, .. } => gap.id,
                    _ => continue,
                };
                self.evidence.sightings.extend(rows.insert(id, record).as_ref().and_then(convert::record));
            }
            *through = node.applied.max(*through);
            let snapshots = self.dice.random_ratio(1, 200);
            if snapshots {
                node.snapshot = (node.applied, node.state.snapshot().collect());
            }
            if snapshots || node.applied.is_multiple_of(DIGEST_EVERY) {
                self.note_digest(index);
            }
        }
        accepted
    }

    pub(super) fn note_digest(&mut self, index: usize) {
        let node = &self.nodes[index];
        let digest = hex::encode(&node.state.digest()[..8]);
        self.evidence.digests.push(Digest { index: node.applied as u64, node: index as u64 + 1, digest });
    }
}
