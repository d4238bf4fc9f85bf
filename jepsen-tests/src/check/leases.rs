//! Work never moves within a lease of an acknowledged heartbeat, and a failover expires no healthy worker.

use super::facts::Facts;
use super::findings::Findings;
use crate::evidence::{Attempt, Family, Fault, Outcome, Worker};

pub fn check(facts: &Facts, findings: &mut Findings) {
    for (run, shard) in facts.runs.iter().flat_map(|run| run.shards.iter().map(move |shard| (run, shard))) {
        for (index, attempt) in shard.attempts.iter().enumerate() {
            let (Some(worker), Some(ended)) = (facts.workers.get(&*attempt.worker), attempt.ended) else {
                continue;
            };
            if !has_cause(facts, worker, attempt) {
                findings.broken(
                    format!("fence {} was lost though {} was healthy", attempt.fence, worker.name),
                    run,
                );
            }
            let Some(handler) = facts.handlers_by_fence.get(&attempt.fence) else { continue };
            let successor =
                shard.attempts.get(index + 1).and_then(|next| facts.handlers_by_fence.get(&next.fence));
            let moved = successor.map_or(i64::MAX, |next| next.started).min(ended + facts.skew(ended));
            // A worker may give an attempt up sooner itself, by ending it or by calling it abandoned.
            let given_up =
                handler.ended.is_some_and(|(at, _)| at <= moved) || attempt.outcome == Outcome::Abandoned;
            if (attempt.expired || !given_up)
                && handler.renewed.is_some_and(|sent| moved < sent + worker.lease)
            {
                findings.broken(
                    format!("fence {} lost its shard within its lease", attempt.fence),
                    (handler, attempt, successor),
                );
            }
        }
    }
}

fn has_cause(facts: &Facts, worker: &Worker, attempt: &Attempt) -> bool {
    let ended = attempt.ended.unwrap_or_default();
    let (skew, recovery) = (facts.skew(ended), facts.evidence.setup.recovery);
    let cuts_off = |fault: &Fault| {
        let is_general = matches!(fault.kind.family(), Family::Network | Family::Machine);
        is_general || fault.worker.as_ref() == Some(&worker.name)
    };
    if worker.exited.is_some_and(|exited| exited <= ended + skew) {
        true
    } else if attempt.expired {
        facts.faults(ended - skew - worker.lease - recovery, ended + skew).any(cuts_off)
    } else {
        // The worker gave it up, as it must when no leader answers for most of a lease.
        attempt.outcome != Outcome::Lost
            || facts.faults(attempt.started - skew - worker.lease, ended + skew).next().is_some()
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::{Evidence, FaultKind};

    #[test]
    fn work_waits_out_the_lease() {
        trips("leases", |evidence| evidence.fail_over(4999));
        passes(|evidence| evidence.fail_over(5000));
    }

    #[test]
    fn a_new_leader_expires_no_healthy_worker() {
        let expired_after = |kind| {
            move |evidence: &mut Evidence| {
                evidence.fail_over(5100);
                (evidence.faults[0].kind, evidence.faults[0].worker) = (kind, None);
            }
        };
        trips("leases", expired_after(FaultKind::KillLeader));
        passes(expired_after(FaultKind::Halves));
    }
}
