//! Attempts at a shard do not overlap, and neither do runs of a job that forbids it. The exceptions are counted: the
//! worker was frozen, the handler ignored its cancel, or the job chose to continue without a lease.

use std::collections::BTreeMap;

use sched_core::job::Overlap;

use super::facts::Facts;
use super::findings::Findings;
use crate::evidence::{FaultKind, Handler, Ms};

/// How long a handler that was frozen may take to notice that it must stop.
const THAW: Ms = 400;

pub fn check(facts: &Facts, findings: &mut Findings) {
    let mut by_job: BTreeMap<u64, Vec<&Handler>> = BTreeMap::new();
    for handler in &facts.evidence.handlers {
        let Some(run) = facts.runs_by_id.get(&handler.run) else { continue };
        by_job.entry(run.job_id).or_default().push(handler);
    }
    for mut handlers in by_job.into_values() {
        handlers.sort_by_key(|handler| (handler.started, handler.fence));
        for (index, first) in handlers.iter().enumerate() {
            let end = facts.end_of(first);
            let overlapping = handlers[index + 1..].iter().take_while(|second| second.started < end);
            for second in overlapping.filter(|second| exclude_each_other(facts, first, second)) {
                let (old, new) = if first.fence < second.fence { (first, second) } else { (second, first) };
                match excuse(facts, old, second.started) {
                    Some(excuse) => *findings.exceptions.entry(excuse).or_default() += 1,
                    None => findings.broken(format!("two handlers of {} ran at once", old.job), (old, new)),
                }
            }
        }
    }
}

fn exclude_each_other(facts: &Facts, first: &Handler, second: &Handler) -> bool {
    if first.run == second.run {
        return (first.step, first.shard) == (second.step, second.shard);
    }
    // A run keeps the turn that it was given while the job allowed overlap.
    let opened = facts.runs_by_id[&first.run].opened.min(facts.runs_by_id[&second.run].opened);
    let mut definitions = facts.definitions(&first.job, opened, second.started).peekable();
    definitions.peek().is_some() && definitions.all(|definition| definition.overlap != Overlap::Allow)
}

fn excuse(facts: &Facts, old: &Handler, at: Ms) -> Option<&'static str> {
    let frozen = facts.faults(at - THAW, at).any(|fault| {
        let is_its_worker = fault.worker.as_ref().is_none_or(|worker| *worker == old.worker);
        matches!(fault.kind, FaultKind::FreezeWorker | FaultKind::Stall) && is_its_worker
    });
    if facts.definitions_by_tag.get(&old.tag).is_some_and(|definition| definition.outlives_lease) {
        Some("the job chose to continue")
    } else if old.ignores_cancel && old.cancelled.is_some_and(|cancelled| cancelled <= at) {
        Some("the handler ignored its cancel")
    } else {
        frozen.then_some("the worker was frozen")
    }
}

#[cfg(test)]
mod tests {
    use sched_core::job::Overlap;

    use crate::check::example::{passes, trips};
    use crate::evidence::{Ending, Evidence, FaultKind};

    fn lingering(excuse: fn(&mut Evidence)) -> impl FnOnce(&mut Evidence) {
        move |evidence| {
            evidence.fail_over(5100);
            evidence.handler(30).ended = Some((5500, Ending::Interrupted));
            excuse(evidence);
        }
    }

    #[test]
    fn attempts_overlap_only_with_an_excuse() {
        trips("exclusion", lingering(|_| {}));
        passes(lingering(|evidence| evidence.handler(30).ignores_cancel = true));
        passes(lingering(|evidence| evidence.definition().outlives_lease = true));
        passes(lingering(|evidence| _ = evidence.fault(FaultKind::FreezeWorker, 3050, 5490)));
    }

    #[test]
    fn runs_overlap_only_if_the_job_allows_it() {
        let under = |overlap| {
            move |evidence: &mut Evidence| {
                (evidence.definition().overlap, evidence.workers[0].slots) = (overlap, 2);
                evidence.handler(10).ended = Some((2050, Ending::Succeeded));
                (evidence.attempt(10).ended, evidence.run(1).ended) = (Some(2060), Some(2060));
            }
        };
        trips("exclusion", under(Overlap::Queue));
        passes(under(Overlap::Allow));
    }
}
