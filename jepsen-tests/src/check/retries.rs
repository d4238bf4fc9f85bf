//! Each further attempt has a cause and respects backoff and limits, and no shard is given up while it has one.

use sched_core::job::OnTimeout;

use super::facts::Facts;
use super::findings::Findings;
use crate::evidence::{Attempt, Cause, Definition, Ms, Operation, Outcome, Run, State};

/// How often a shard may move off lost workers. No trial comes near the limit on hand-backs.
const FAILOVERS: usize = 3;

pub fn check(facts: &Facts, findings: &mut Findings) {
    for run in facts.explained_runs() {
        let Some(definition) = facts.definition_of(run) else { continue };
        for shard in &run.shards {
            // A retry by hand starts every count afresh.
            let rounds: Vec<&[Attempt]> =
                shard.attempts.chunk_by(|_, next| next.cause != Cause::Manual).collect();
            for round in rounds.iter().skip(1) {
                if !facts.was_asked(&run.job, round[0].started, &Operation::Retry { run: run.id }) {
                    findings.broken(format!("nobody asked to retry run {}", run.id), run);
                }
            }
            rounds.iter().for_each(|round| check_round(facts, run, definition, round, findings));
            if run.state == State::Failed
                && rounds.last().is_some_and(|round| is_owed_another(definition, round))
            {
                findings.broken(
                    format!("run {} failed with a retry or a failover left", run.id),
                    (run, definition),
                );
            }
        }
    }
}

fn check_round(
    facts: &Facts,
    run: &Run,
    definition: &Definition,
    round: &[Attempt],
    findings: &mut Findings,
) {
    for (index, attempt) in round.iter().enumerate() {
        let deadline = definition.timeout.map(|timeout| attempt.started + timeout);
        let overran = deadline.is_some_and(|deadline| attempt.ended >= Some(deadline - facts.skew(deadline)));
        if attempt.outcome == Outcome::TimedOut && !overran {
            findings.broken(format!("fence {} timed out too soon", attempt.fence), (run, definition));
        }
        let Some(next) = round.get(index + 1) else { continue };
        let earliest = wait_after(definition, &round[..=index]).and_then(|wait| Some(attempt.ended? + wait));
        if earliest.is_none_or(|earliest| attempt.outcome != Outcome::Lost && next.started < earliest) {
            findings.broken(
                format!("fence {} is against the job's limits or backoff", next.fence),
                (run, definition),
            );
        }
    }
}

/// How long after these attempts the next may start, if it may.
fn wait_after(definition: &Definition, attempts: &[Attempt]) -> Option<Ms> {
    let losses = attempts.iter().filter(|attempt| attempt.outcome == Outcome::Lost).count();
    let failures = (attempts.len() - losses) as u32;
    match attempts.last()?.outcome {
        Outcome::Lost => {
            let failovers = losses - attempts.iter().filter(|attempt| attempt.handed_back).count();
            (definition.failover && definition.shards.is_some() && failovers <= FAILOVERS).then_some(0)
        }
        Outcome::TimedOut | Outcome::Abandoned if definition.on_timeout != OnTimeout::Retry => None,
        Outcome::Failed | Outcome::TimedOut | Outcome::Abandoned => (failures <= definition.retries)
            .then(|| (definition.backoff << (failures - 1)).min(definition.max_backoff)),
        Outcome::Running | Outcome::Succeeded | Outcome::Cancelled => None,
    }
}

/// A shard that is pinned to its worker has nowhere to go once that is gone.
fn is_owed_another(definition: &Definition, round: &[Attempt]) -> bool {
    definition.shards.is_some() && wait_after(definition, round).is_some()
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::{Cause, Ending, Evidence, Outcome, State};

    fn failed(retries: u32, retried_at: Option<i64>) -> impl FnOnce(&mut Evidence) {
        move |evidence| {
            evidence.definition().retries = retries;
            evidence.handler(30).ended = Some((3110, Ending::Failed));
            (evidence.attempt(30).outcome, evidence.run(3).state) = (Outcome::Failed, State::Failed);
            retried_at.into_iter().for_each(|at| evidence.succeed(3, 31, "a", at, Cause::Retry));
        }
    }

    #[test]
    fn a_retry_is_allowed_and_waits() {
        trips("retries", failed(0, Some(4120)));
        trips("retries", failed(1, Some(4119)));
        passes(failed(1, Some(4120)));
    }

    #[test]
    fn a_retry_is_not_forgotten() {
        trips("retries", failed(1, None));
        passes(failed(0, None));
    }

    #[test]
    fn without_failover_a_shard_starts_once() {
        trips("retries", |evidence| {
            evidence.fail_over(5100);
            evidence.definition().failover = false;
        });
    }
}
