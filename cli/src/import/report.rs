//! The account of an import: each source job as exact, changed or unsupported.

use std::fmt;

use crate::output::text;

#[derive(Default)]
pub struct Report {
    pub entries: Vec<Entry>,
    /// What holds for a whole file or for every job.
    pub notices: Vec<String>,
}

pub struct Entry {
    /// Where in the input it was.
    pub origin: String,
    /// The name that it has now, unless it is unsupported.
    pub name: Option<String>,
    /// How it differs, or why it is unsupported.
    pub notes: Vec<String>,
}

const VERDICTS: [&str; 3] = ["exact", "changed", "unsupported"];

impl Entry {
    fn verdict(&self) -> usize {
        if self.name.is_none() { 2 } else { self.notes.len().min(1) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut lines, mut counts) = (Vec::new(), [0; 3]);
        for entry in &self.entries {
            counts[entry.verdict()] += 1;
            let origin = &entry.origin;
            let subject =
                entry.name.as_ref().map_or_else(|| origin.clone(), |name| format!("{name} ({origin})"));
            lines.push(format!("{:<12} {subject}", VERDICTS[entry.verdict()]));
            lines.extend(entry.notes.iter().map(|note| format!("{:<12}   - {note}", "")));
        }
        lines.extend(self.notices.iter().map(|notice| format!("{:<12} {notice}", "note")));
        let [exact, changed, unsupported] = counts;
        lines.push(format!("{exact} exact, {changed} changed, {unsupported} unsupported"));
        // One write: standard error is not buffered.
        formatter.write_str(&lines.iter().map(|line| text::line(line)).collect::<Vec<_>>().join("\n"))
    }
}
