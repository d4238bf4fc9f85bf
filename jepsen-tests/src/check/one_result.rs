//! A superseded attempt's result or checkpoint is never accepted, and an accepted one never changes or vanishes.

use super::facts::Facts;
use super::findings::Findings;
use crate::evidence::{Handler, Outcome};

pub fn check(facts: &Facts, findings: &mut Findings) {
    for (run, shard) in facts.runs.iter().flat_map(|run| run.shards.iter().map(move |shard| (run, shard))) {
        if shard.attempts.iter().rev().skip(1).any(|attempt| attempt.outcome == Outcome::Succeeded) {
            findings.broken(format!("a shard of run {} has a success and a later attempt", run.id), run);
        }
        let handlers =
            shard.attempts.iter().filter_map(|attempt| facts.handlers_by_fence.get(&attempt.fence));
        let handlers: Vec<&Handler> = handlers.copied().collect();
        for pair in
            handlers.windows(2).filter(|pair| pair[1].resumed_from < pair[0].saved.max(pair[0].resumed_from))
        {
            findings.broken(
                format!("a confirmed checkpoint of run {} did not reach the next attempt", run.id),
                pair,
            );
        }
    }
    for seen in &facts.evidence.sightings {
        let last = facts.runs_by_id.get(&seen.id);
        // Only a loss can still be resolved, by a late result.
        for (_, attempt) in seen
            .attempts()
            .filter(|(_, attempt)| !matches!(attempt.outcome, Outcome::Running | Outcome::Lost))
        {
            if !last.is_some_and(|last| last.attempts().any(|(_, kept)| kept == attempt)) {
                findings.broken(
                    format!("the result of fence {} changed or vanished", attempt.fence),
                    (seen, last),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::{Evidence, Outcome};

    #[test]
    fn a_superseded_success_is_not_accepted() {
        trips("one-result", |evidence| {
            evidence.fail_over(5100);
            evidence.attempt(30).outcome = Outcome::Succeeded;
        });
        passes(|evidence| evidence.fail_over(5100));
    }

    #[test]
    fn a_result_stays() {
        let first_seen_as = |outcome| {
            move |evidence: &mut Evidence| {
                let mut seen = evidence.run(2).clone();
                (seen.ended, seen.shards[0].attempts[0].outcome) = (None, outcome);
                evidence.sightings.push(seen);
            }
        };
        trips("one-result", first_seen_as(Outcome::Failed));
        passes(first_seen_as(Outcome::Lost));
    }

    #[test]
    fn a_checkpoint_moves_with_its_shard() {
        let resumed_from = |checkpoint| {
            move |evidence: &mut Evidence| {
                evidence.fail_over(5100);
                (evidence.handler(30).saved, evidence.handler(31).resumed_from) = (2, checkpoint);
            }
        };
        trips("one-result", resumed_from(1));
        passes(resumed_from(2));
    }
}
