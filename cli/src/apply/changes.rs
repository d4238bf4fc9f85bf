//! What an apply or a rollback changed, as a diff.

use sched_client::proto::{ApplyReply, Change, FieldChange, Time};

use crate::output::{Tone, text};

const FIRES_SHOWN: usize = 3;

pub fn describe(reply: &ApplyReply) -> String {
    let mut lines: Vec<String> = reply.changes.iter().flat_map(change).collect();
    let told = reply.changes.iter().filter(|change| change.kind == "job").count();
    let untold = ((reply.created + reply.changed + reply.deleted) as usize).saturating_sub(told);
    if untold > 0 {
        lines.push(format!("... and {untold} more"));
    }
    let counts = [
        (reply.created, "created"),
        (reply.changed, "changed"),
        (reply.deleted, "deleted"),
        (reply.unchanged, "unchanged"),
    ];
    let counts: Vec<_> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    let counts = if counts.is_empty() { "none".into() } else { counts.join(", ") };
    lines.push(format!(
        "Jobs: {counts}{}.",
        if reply.dry_run { " (dry run: nothing was applied)" } else { "" }
    ));
    lines.join("\n")
}

fn change(change: &Change) -> Vec<String> {
    let (sign, tone) = match change.action.as_str() {
        "create" => ('+', Tone::Good),
        "delete" => ('-', Tone::Bad),
        _ => ('~', Tone::Warning),
    };
    let verb = if matches!(&*change.action, "pause" | "resume") {
        format!(" ({}d)", change.action)
    } else {
        String::new()
    };
    let name = text::qualified(&change.namespace, &change.name);
    let mut lines = vec![tone.on_stdout(&format!("{sign} {} {name}{verb}", change.kind))];
    lines.extend(change.fields.iter().map(|field| format!("    {}", field_change(field))));
    let fires = |label: &str, times: &[Time]| {
        let times: Vec<_> =
            times.iter().take(FIRES_SHOWN).map(|time| text::in_zone(*time, &change.timezone)).collect();
        format!(
            "    {} {}",
            Tone::Faint.on_stdout(label),
            if times.is_empty() { "never".into() } else { times.join(", ") }
        )
    };
    if sign == '~' && change.fires_before != change.fires_after {
        lines.extend([fires("was to fire", &change.fires_before), fires("now to fire", &change.fires_after)]);
    } else if !change.fires_after.is_empty() {
        lines.push(fires("fires", &change.fires_after));
    }
    lines
}

pub fn field_change(change: &FieldChange) -> String {
    let [before, after] =
        [&change.before, &change.after].map(|json| json.as_ref().map_or("(unset)", |json| &json.text));
    text::line(&format!("{}: {before} -> {after}", change.field))
}
