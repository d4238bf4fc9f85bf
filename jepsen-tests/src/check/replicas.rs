//! Replicas agree at equal log indexes, whether they got there by applying, by replay or from a snapshot.

use std::collections::HashMap;

use super::facts::Facts;
use super::findings::Findings;

pub fn check(facts: &Facts, findings: &mut Findings) {
    let mut first_at = HashMap::new();
    for digest in &facts.evidence.digests {
        let first = *first_at.entry(digest.index).or_insert(digest);
        if first.digest != digest.digest {
            findings.broken(format!("two states differ at index {}", digest.index), (first, digest));
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::check::example::{passes, trips};
    use crate::evidence::{Digest, Evidence};

    #[test]
    fn equal_indexes_have_equal_digests() {
        let differing_at = |index| {
            move |evidence: &mut Evidence| {
                evidence.digests.push(Digest { index: 7, node: 1, digest: "aa".into() });
                evidence.digests.push(Digest { index, node: 2, digest: "bb".into() });
            }
        };
        trips("replicas", differing_at(7));
        passes(differing_at(8));
    }
}
