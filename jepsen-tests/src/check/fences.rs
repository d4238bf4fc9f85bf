//! A fence names one attempt, starts a handler at most once, and rises with the attempt's number. The idempotency
//! key is the same for all attempts at a shard, and for no other shard.

use std::collections::HashMap;

use super::facts::Facts;
use super::findings::Findings;

pub fn check(facts: &Facts, findings: &mut Findings) {
    let mut runs = HashMap::new();
    for run in facts.runs {
        for (_, attempt) in run.attempts() {
            if let Some(other) = runs.insert(attempt.fence, run) {
                findings.broken(format!("fence {} names two attempts", attempt.fence), (other, run));
            }
        }
        if !run.shards.iter().all(|shard| shard.attempts.is_sorted_by_key(|attempt| attempt.fence)) {
            findings.broken(format!("a later attempt in run {} has a lower fence", run.id), run);
        }
    }
    let (mut by_fence, mut by_shard, mut by_key) = (HashMap::new(), HashMap::new(), HashMap::new());
    for handler in &facts.evidence.handlers {
        if let Some(other) = by_fence.insert(handler.fence, handler) {
            findings.broken(format!("fence {} started two handlers", handler.fence), (other, handler));
        }
        let shard = (handler.run, handler.step, handler.shard);
        if let Some(other) = by_shard.insert(shard, handler)
            && (other.key != handler.key
                || other.fence.cmp(&handler.fence) != other.attempt.cmp(&handler.attempt))
        {
            findings.broken(
                "two attempts at a shard differ in key, or in the order of their fences",
                (other, handler),
            );
        }
        // A job that is deleted and made again is another job with the same keys.
        let job = facts.runs_by_id.get(&handler.run).map(|run| run.job_id);
        if let Some(other) = by_key.insert((job, &handler.key), handler)
            && (other.run, other.step, other.shard) != shard
        {
            findings.broken("two shards share an idempotency key", (other, handler));
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::Evidence;

    #[test]
    fn a_fence_starts_one_handler() {
        trips("fences", |evidence| evidence.handlers.push(evidence.handlers[0].clone()));
    }

    #[test]
    fn a_successor_has_a_higher_fence_and_the_same_key() {
        let successor = |fence, key: &'static str| {
            move |evidence: &mut Evidence| {
                evidence.fail_over(5100);
                evidence.handler(31).key = key.into();
                (evidence.attempt(31).fence, evidence.handler(31).fence, evidence.writes[2].fence) =
                    (fence, fence, fence);
            }
        };
        trips("fences", successor(29, "key-3"));
        trips("fences", successor(32, "another"));
        passes(successor(32, "key-3"));
    }
}
