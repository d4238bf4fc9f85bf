//! Behind a sink that enforces fences and idempotency keys, each successful shard has exactly one effect.

use std::collections::HashMap;

use super::facts::Facts;
use super::findings::Findings;
use crate::evidence::{Outcome, Receipt, Write};

pub fn check(facts: &Facts, findings: &mut Findings) {
    let mut effects: HashMap<(u64, u32, u32), Vec<&Write>> = HashMap::new();
    let mut by_key: HashMap<&str, &Write> = HashMap::new();
    for write in facts.evidence.writes.iter().filter(|write| write.receipt == Receipt::Applied) {
        by_key.insert(&write.key, write);
        match facts.handlers_by_fence.get(&write.fence) {
            Some(handler) => {
                effects.entry((handler.run, handler.step, handler.shard)).or_default().push(write)
            }
            None => findings.broken("an effect came from no handler", write),
        }
    }
    for run in facts.runs {
        for (shard, attempt) in run.attempts().filter(|(_, attempt)| attempt.outcome == Outcome::Succeeded) {
            let effects = effects.remove(&(run.id, shard.step, shard.shard)).unwrap_or_default();
            // A job that is deleted and made again shares its keys, and so its effects, with its former self.
            let has_effect = facts
                .handlers_by_fence
                .get(&attempt.fence)
                .is_some_and(|handler| by_key.contains_key(&*handler.key));
            if effects.len() > 1 || !has_effect {
                findings.broken(
                    format!("a shard of run {} had {} effects", run.id, effects.len()),
                    (attempt, effects),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::{Evidence, Receipt, Write};

    #[test]
    fn a_second_write_is_not_applied() {
        let zombie_write = |receipt| {
            move |evidence: &mut Evidence| {
                evidence.fail_over(5100);
                evidence.writes.push(Write { at: 5300, key: "key-3".into(), fence: 30, receipt });
            }
        };
        trips("effects", zombie_write(Receipt::Applied));
        passes(zombie_write(Receipt::Stale));
    }

    #[test]
    fn a_success_has_an_effect() {
        trips("effects", |evidence| evidence.writes[0].receipt = Receipt::Stale);
    }
}
