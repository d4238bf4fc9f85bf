//! Turning parents' lists of children into each child's `after`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sched_core::job::{After, Shards};

use super::rows::{Row, whole_number};
use crate::import::collector::{Added, Import};

/// The ids that a row lists as its children, and the entries that are no id.
pub fn listed(row: &Row) -> impl Iterator<Item = Result<u64, &str>> {
    let entries = row.text("childjobid").split(',').map(str::trim).filter(|entry| !entry.is_empty());
    entries.map(|entry| whole_number(entry).ok_or(entry))
}

pub fn link(jobs: &BTreeMap<u64, Row>, imported: &HashMap<u64, Added>, import: &mut Import) {
    let mut children: BTreeMap<u64, BTreeSet<u64>> = BTreeMap::new();
    for (id, row) in jobs {
        for entry in listed(row) {
            let child = entry.ok().and_then(|child| Some((child, *imported.get(&child)?)));
            match (imported.get(id), child) {
                (Some(_), Some((child, _))) => _ = children.entry(*id).or_default().insert(child),
                (Some(parent), None) => {
                    let child = entry.map_or_else(str::to_owned, |child| child.to_string());
                    import.amend(*parent).1.push(format!(
                        "its child {child} is not among the imported jobs, so it is not fired"
                    ));
                }
                (None, Some((_, child))) => import
                    .amend(child)
                    .1
                    .push(format!("its parent {id} is unsupported, so it does not follow that")),
                (None, None) => {}
            }
        }
    }
    let closing = closing_links(&children);
    for (parent, child) in
        children.iter().flat_map(|(parent, children)| children.iter().map(|child| (*parent, *child)))
    {
        let parent_job = import.amend(imported[&parent]).0;
        let (name, is_broadcast) = (parent_job.name.clone(), parent_job.shards == Shards::All);
        let (job, notes) = import.amend(imported[&child]);
        if closing.contains(&(parent, child)) {
            notes.push(format!(
                "it no longer follows {name}, as that made a cycle; `delay` repeats a job without end"
            ));
            continue;
        }
        if is_broadcast {
            notes.push(format!("it fires once when all shards of {name} have succeeded, not once for each"));
        }
        let after = job.after.get_or_insert_with(|| Box::new(After { any: true, parents: Vec::new() }));
        after.parents.push(name);
        if after.parents.len() == 2 {
            notes.push(
                "when several parents succeed for the same instant it fires once, not once for each"
                    .to_owned(),
            );
        }
    }
}

/// Links without which there is no cycle, by a depth-first search that keeps its own stack, as chains can be long.
fn closing_links(children: &BTreeMap<u64, BTreeSet<u64>>) -> BTreeSet<(u64, u64)> {
    let (mut closing, mut on_path) = (BTreeSet::new(), HashMap::new());
    let visit = |id: u64| (id, children.get(&id).into_iter().flatten());
    for root in children.keys() {
        if on_path.contains_key(root) {
            continue;
        }
        on_path.insert(*root, true);
        let mut path = vec![visit(*root)];
        while let Some((parent, rest)) = path.last_mut() {
            match rest.next().map(|child| (*child, on_path.get(child))) {
                Some((child, Some(true))) => _ = closing.insert((*parent, child)),
                Some((_, Some(false))) => {}
                Some((child, None)) => {
                    on_path.insert(child, true);
                    path.push(visit(child));
                }
                None => {
                    on_path.insert(*parent, false);
                    path.pop();
                }
            }
        }
    }
    closing
}
