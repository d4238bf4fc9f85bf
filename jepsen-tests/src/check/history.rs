//! History matches the handlers' own evidence, never regresses, and is the same on every node.

use super::facts::Facts;
use super::findings::Findings;
use crate::evidence::{Attempt, CANCEL_GRACE, Ending, Handler, Operation, Outcome, Reason, Run};

pub fn check(facts: &Facts, findings: &mut Findings) {
    for handler in &facts.evidence.handlers {
        let run = facts.runs_by_id.get(&handler.run);
        if !run.is_some_and(|run| tells_of(facts, run, handler)) {
            findings.broken(
                format!("history does not match the handler of fence {}", handler.fence),
                (handler, run),
            );
        }
    }
    for (_, attempt) in facts.runs.iter().flat_map(Run::attempts) {
        let needs_handler = matches!(attempt.outcome, Outcome::Succeeded | Outcome::Failed);
        if needs_handler && !facts.handlers_by_fence.contains_key(&attempt.fence) {
            findings.broken(format!("no handler gave the result of fence {}", attempt.fence), attempt);
        }
    }
    for seen in &facts.evidence.sightings {
        let last = facts.runs_by_id.get(&seen.id);
        if !last.is_some_and(|last| follows_from(seen, last)) {
            findings.broken(format!("run {} went back on what was shown of it", seen.id), (seen, last));
        }
    }
    for history in &facts.evidence.histories {
        let Some(runs) = &history.runs else { continue };
        if let Some(index) =
            (0..runs.len().max(facts.runs.len())).find(|&index| runs.get(index) != facts.runs.get(index))
        {
            findings.broken(
                format!("node {} has another history", history.node),
                (facts.runs.get(index), runs.get(index)),
            );
        }
    }
}

fn tells_of(facts: &Facts, run: &Run, handler: &Handler) -> bool {
    let shard = run.shards.iter().find(|shard| (shard.step, shard.shard) == (handler.step, handler.shard));
    let attempts = shard.map_or(&[][..], |shard| &shard.attempts);
    let Some(attempt) = attempts.get((handler.attempt as usize).wrapping_sub(1)) else { return false };
    (&run.job, run.instant, attempt.fence, &attempt.worker)
        == (&handler.job, handler.instant, handler.fence, &handler.worker)
        && attempt.started <= handler.started + facts.skew(handler.started)
        && attempt.ended.is_none_or(|ended| ended <= facts.evidence.setup.ended)
        && ended_alike(facts, attempt, handler)
        && !(attempts.last() == Some(attempt) && is_success_dropped(facts, run, attempt, handler))
}

fn ended_alike(facts: &Facts, attempt: &Attempt, handler: &Handler) -> bool {
    let expected = match attempt.outcome {
        Outcome::Succeeded => Ending::Succeeded,
        Outcome::Failed => Ending::Failed,
        _ => return true,
    };
    handler.ended.is_some_and(|(at, ending)| ending == expected && attempt.ended >= Some(at - facts.skew(at)))
}

/// A worker that lives on resends a success until it is heard, and with no successor it counts, unless its job
/// has been deleted or the handler abandoned. A retry by hand may fail a shard that has no worker left, with no new
/// attempt.
fn is_success_dropped(facts: &Facts, run: &Run, attempt: &Attempt, handler: &Handler) -> bool {
    let was_cancelled = matches!(run.reason, Some(Reason::Requested | Reason::Replaced));
    let outlasted_grace = handler
        .cancelled
        .zip(handler.ended)
        .is_some_and(|(cancelled, (at, _))| at - cancelled >= CANCEL_GRACE);
    (attempt.outcome, handler.ending()) == (Outcome::Lost, Some(Ending::Succeeded))
        && (run.reason == Some(Reason::Lost) || was_cancelled && !outlasted_grace)
        && facts.workers.get(&*handler.worker).is_some_and(|worker| worker.exited.is_none())
        && !facts.was_asked(&run.job, facts.evidence.setup.ended, &Operation::Delete)
        && !facts.was_asked(&run.job, facts.evidence.setup.ended, &Operation::Retry { run: run.id })
}

fn follows_from(seen: &Run, last: &Run) -> bool {
    let is_same_run = (&seen.job, seen.job_id, seen.instant, seen.cause)
        == (&last.job, last.job_id, last.instant, last.cause);
    match seen.range {
        Some(_) => {
            is_same_run && (seen.state, seen.reason) == (last.state, last.reason) && seen.range <= last.range
        }
        None if seen.ended.is_some() && seen.reopened == last.reopened => seen == last,
        None => is_same_run && seen.reopened <= last.reopened,
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::{Evidence, FaultKind, History, Outcome, Reason, State};

    #[test]
    fn every_handler_is_in_history() {
        trips("history", |evidence| evidence.handler(20).worker = "b".into());
        passes(|evidence| {
            (evidence.handler(20).worker, evidence.attempt(20).worker) = ("b".into(), "b".into())
        });
    }

    #[test]
    fn an_ended_run_changes_only_by_being_reopened() {
        let reopened = |times| {
            move |evidence: &mut Evidence| {
                let mut seen = evidence.run(2).clone();
                (seen.state, evidence.run(2).reopened) = (State::Failed, times);
                evidence.sightings.push(seen);
            }
        };
        trips("history", reopened(0));
        passes(reopened(1));
    }

    #[test]
    fn a_live_workers_late_success_is_not_dropped() {
        let lost = |exited| {
            move |evidence: &mut Evidence| {
                evidence.fault(FaultKind::FreezeWorker, 3050, 6000);
                (evidence.definition().failover, evidence.workers[0].exited) = (false, exited);
                (evidence.run(3).state, evidence.run(3).reason) = (State::Failed, Some(Reason::Lost));
                evidence.attempt(30).outcome = Outcome::Lost;
            }
        };
        trips("history", lost(None));
        passes(lost(Some(3115)));
    }

    #[test]
    fn nodes_agree() {
        let second_node_has = |rows: usize| {
            move |evidence: &mut Evidence| {
                let runs = Some(evidence.rows()[..rows].to_vec());
                evidence.histories.push(History { node: 2, runs });
            }
        };
        trips("history", second_node_has(2));
        passes(second_node_has(3));
    }
}
