//! Every interval of the protocol, derived from the lease.
//!
//! In fifths of the lease, counted from the last report that was acknowledged: a heartbeat goes out by 1, the other
//! nodes are asked by 2, the stream is given up by 3, handlers are stopped at 4, and the cluster may move
//! their shards at 5.

use sched_core::limits::LEASE_DEFAULT;
use sched_core::time::Span;

/// The times that a worker chooses.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub lease: Span,
    /// How long a handler may take to stop once it is signalled.
    pub cancel_grace: Span,
}

impl Default for Timing {
    fn default() -> Timing {
        Timing { lease: LEASE_DEFAULT, cancel_grace: Span::from_secs(10) }
    }
}

impl Timing {
    /// How long before the cluster's end of the lease the worker gives it up.
    pub fn margin(self) -> Span {
        self.fifths(1)
    }

    pub(super) fn usable_lease(self) -> Span {
        self.fifths(4)
    }

    /// Capped, because an unanswered heartbeat is also how an idle worker notices that the leader has frozen.
    pub(super) fn heartbeat(self) -> Span {
        self.fifths(1).min(Span::from_secs(1))
    }

    /// How long an acknowledgement may take before the other nodes are asked. At the least, it is just short of the time
    /// in which a silent leader is replaced. It grows with the `slowest` of late, or a leader that is only busy would
    /// have every worker polling every other node.
    pub(super) fn doubt(self, slowest: Span) -> Span {
        Span::from_millis(slowest.as_millis() * 3).min(self.fifths(1)).max(Span::from_millis(400))
    }

    pub(super) fn silence(self) -> Span {
        self.fifths(2)
    }

    /// How long shutdown waits for dropped handlers to end, and for an answer to its goodbye.
    pub(super) fn farewell(self) -> Span {
        Span::from_secs(2)
    }

    fn fifths(self, count: u64) -> Span {
        Span::from_millis(self.lease.as_millis() / 5 * count)
    }
}
