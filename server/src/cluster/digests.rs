//! Comparing replicas. Now and then the leader puts a request for a digest in the log, so that every node hashes its
//! state at the same index. The hashes travel in the nodes' reports.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use sched_proto::peer::{Digest, NodeReport};

/// A node that is slower to hash than its peers still finds theirs among this many.
const KEPT: usize = 8;

#[derive(Default)]
pub struct Digests {
    latest: Mutex<VecDeque<Digest>>,
    cost: Mutex<Duration>,
}

impl Digests {
    pub fn add(&self, digest: Digest, cost: Duration) {
        let mut latest = self.latest.lock();
        if latest.len() == KEPT {
            latest.pop_front();
        }
        latest.push_back(digest);
        *self.cost.lock() = cost;
    }

    pub fn latest(&self) -> Vec<Digest> {
        self.latest.lock().iter().cloned().collect()
    }

    /// How long the last one took.
    pub fn cost(&self) -> Duration {
        *self.cost.lock()
    }
}

/// The newest index at which at least `count` of the others agree on a digest that is not this node's.
pub fn outvoted<'a>(
    own: &NodeReport,
    others: impl Iterator<Item = &'a NodeReport>,
    count: usize,
) -> Option<u64> {
    let theirs: Vec<_> =
        others.filter(|other| other.version == own.version).flat_map(|other| &other.digests).collect();
    let is_outvoted = |own: &&Digest| {
        let rivals = || theirs.iter().filter(|other| other.index == own.index && other.hash != own.hash);
        rivals().any(|rival| rivals().filter(|other| other.hash == rival.hash).count() >= count)
    };
    own.digests.iter().rfind(is_outvoted).map(|digest| digest.index)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(version: &str, digests: &[(u64, &'static str)]) -> NodeReport {
        let digests = digests.iter().map(|&(index, hash)| Digest { index, hash: hash.into() }).collect();
        NodeReport { version: version.into(), digests, ..NodeReport::default() }
    }

    #[test]
    fn only_a_majority_of_one_version_at_one_index_outvotes() {
        let own = report("1", &[(5, "a"), (9, "b")]);
        let against = |others: [NodeReport; 2]| outvoted(&own, others.iter(), 2);
        assert_eq!(against([report("1", &[(9, "x")]), report("1", &[(5, "a"), (9, "x")])]), Some(9));
        assert_eq!(against([report("1", &[(9, "x")]), report("1", &[(9, "b")])]), None);
        assert_eq!(against([report("1", &[(9, "x")]), report("1", &[(9, "y")])]), None);
        assert_eq!(against([report("1", &[(9, "x")]), report("1", &[(8, "x")])]), None);
        assert_eq!(against([report("1", &[(9, "x")]), report("2", &[(9, "x")])]), None);
    }
}
