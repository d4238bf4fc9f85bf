//! Folding a file's `defaults` into its jobs.
//!
//! A job's own field wins, and maps are merged key by key. A default never makes a job contradict itself: it
//! gives way to the job's own schedule or action, and passes over a job that it cannot apply to.

use std::collections::HashSet;

use super::tree::{Entry, Kind, Node, same_word};

const SCHEDULES: &[&str] = &["cron", "every", "delay", "at"];
const ACTIONS: &[&str] = &["handler", "command", "script", "http", "steps"];
const NEED_SCHEDULE: &[&str] = &["starts", "ends", "calendar"];
const NEED_PROCESS: &[&str] = &["env", "workdir", "stdin", "user", "fetch"];
const MERGED: &[&str] = &["labels", "env", "params", "requires", "resources", "retry", "alert"];

fn is_among(entry: &Entry, fields: &[&str]) -> bool {
    fields.iter().any(|field| same_word(field, &entry.key))
}

fn gives(node: &Node, fields: &[&str]) -> bool {
    node.entries().iter().any(|entry| !entry.value.is_null() && is_among(entry, fields))
}

fn starts_processes(job: &Node) -> bool {
    let runs = |node: &Node| gives(node, &["command", "script"]);
    runs(job)
        || matches!(job.entry("steps"), Some(Entry { value: Node { kind: Kind::List(steps), .. }, .. }) if steps.iter().any(runs))
}

/// The job with the defaults folded in. They must be few.
pub(super) fn fold<'a>(job: &Node<'a>, defaults: &Node<'a>) -> Node<'a> {
    let (has_schedule, has_action) = (gives(job, SCHEDULES), gives(job, ACTIONS));
    let inherits = |field: &&str| job.entry(field).is_none() && gives(defaults, &[field]);
    let applies = |default: &Entry| match default {
        _ if is_among(default, SCHEDULES) => !has_schedule,
        _ if is_among(default, ACTIONS) => !has_action,
        _ if is_among(default, NEED_SCHEDULE) => has_schedule || SCHEDULES.iter().any(inherits),
        _ if is_among(default, NEED_PROCESS) => starts_processes(if has_action { job } else { defaults }),
        _ => true,
    };
    let mut entries = job.entries().to_vec();
    for default in defaults.entries() {
        match entries.iter_mut().find(|own| same_word(&own.key, &default.key)) {
            Some(own) if is_among(own, MERGED) => merge(own, &default.value),
            None if applies(default) => entries.push(default.clone()),
            _ => {}
        }
    }
    Node::map(job.line, entries)
}

/// Adds the default's keys to the job's own map. A key with no value removes the default's, except in params,
/// where null is a value.
fn merge<'a>(own: &mut Entry<'a>, default: &Node<'a>) {
    let Kind::Map(entries) = &own.value.kind else { return };
    let keys: HashSet<&str> = entries.iter().map(|entry| &*entry.key).collect();
    let inherited = default.entries().iter().filter(|entry| !keys.contains(&*entry.key));
    let keeps_null = same_word(&own.key, "params");
    let kept = entries.iter().filter(|entry| keeps_null || !entry.value.is_null());
    own.value = Node::map(own.value.line, inherited.chain(kept).cloned().collect());
}
