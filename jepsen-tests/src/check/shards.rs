//! A run succeeds only when each shard of each step has an accepted success from a real handler, and a step
//! starts only when the one before has succeeded.

use super::facts::Facts;
use super::findings::Findings;
use crate::evidence::{Ending, Handler, Outcome, Run, Shard, State};

pub fn check(facts: &Facts, findings: &mut Findings) {
    for run in facts.runs {
        let is_whole = |step: u32| {
            let shards = || run.shards.iter().filter(|shard| shard.step == step);
            let count = facts.definition_of(run).and_then(|definition| definition.shards);
            let count =
                count.unwrap_or(run.shards.iter().filter(|shard| shard.step == 0).count().max(1) as u32);
            shards().map(|shard| shard.shard).eq(0..count)
                && shards().all(|shard| success(facts, shard).is_some())
        };
        let steps = match run.state {
            State::Succeeded => facts.definition_of(run).map_or(1, |definition| definition.steps),
            _ => run.shards.last().map_or(0, |shard| shard.step),
        };
        if let Some(step) = (0..steps).find(|step| !is_whole(*step)) {
            findings
                .broken(format!("run {} got past step {step} without a success of each shard", run.id), run);
        }
        check_order(facts, run, findings);
    }
}

fn success<'a>(facts: &Facts<'a>, shard: &Shard) -> Option<&'a Handler> {
    let attempt = shard.attempts.iter().find(|attempt| attempt.outcome == Outcome::Succeeded)?;
    facts
        .handlers_by_fence
        .get(&attempt.fence)
        .copied()
        .filter(|handler| handler.ending() == Some(Ending::Succeeded))
}

fn check_order(facts: &Facts, run: &Run, findings: &mut Findings) {
    for (shard, attempt) in run.attempts().filter(|(shard, _)| shard.step > 0) {
        let Some(handler) = facts.handlers_by_fence.get(&attempt.fence) else { continue };
        let mut earlier = run
            .shards
            .iter()
            .filter(|other| other.step < shard.step)
            .filter_map(|other| success(facts, other));
        if let Some(unfinished) = earlier.find(|earlier| facts.end_of(earlier) > handler.started) {
            findings.broken(
                format!("a step of run {} began before the last had ended", run.id),
                (unfinished, handler),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};

    #[test]
    fn a_success_has_all_its_shards_and_steps() {
        trips("shards", |evidence| evidence.definition().shards = Some(2));
        trips("shards", |evidence| evidence.definition().steps = 2);
        passes(|evidence| evidence.definition().shards = None);
    }

    #[test]
    fn a_success_comes_from_a_handler() {
        trips("shards", |evidence| evidence.handler(20).ended = None);
    }
}
