//! Why a definition is refused, in words that name the field, the cause and the remedy.

/// A fault in one job, calendar or channel.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}{}{cause}", if field.is_empty() { "" } else { ": " })]
pub struct JobError {
    /// The path of the field at fault, such as `retry.max` or `steps.2.command`. Empty for the whole.
    pub field: String,
    pub cause: String,
}

impl JobError {
    pub fn new(field: impl Into<String>, cause: impl Into<String>) -> JobError {
        JobError { field: field.into(), cause: cause.into() }
    }

    /// The same fault, seen from the enclosing field.
    pub(super) fn within(self, outer: impl std::fmt::Display) -> JobError {
        let dot = if self.field.is_empty() { "" } else { "." };
        JobError { field: format!("{outer}{dot}{}", self.field), cause: self.cause }
    }
}

pub(super) fn ensure(holds: bool, field: &str, cause: impl std::fmt::Display) -> Result<(), JobError> {
    if holds { Ok(()) } else { Err(JobError::new(field, cause.to_string())) }
}

const QUOTED_CHARS: usize = 80;

/// A user's text, made short and harmless for a message that ends up in a terminal or a log.
pub(crate) fn quoted(text: &str) -> String {
    let mut shown = String::from("`");
    for character in text.chars().take(QUOTED_CHARS) {
        match character {
            '"' | '\'' | '\\' => shown.push(character),
            _ => shown.extend(character.escape_debug()),
        }
    }
    shown + if text.chars().nth(QUOTED_CHARS).is_some() { "...`" } else { "`" }
}

/// The candidate that `misspelt` most resembles, if any is close enough to be what was meant.
pub fn nearest<S: AsRef<str>>(misspelt: &str, candidates: impl IntoIterator<Item = S>) -> Option<S> {
    let misspelt = misspelt.chars().take(QUOTED_CHARS).collect::<String>().to_lowercase();
    candidates
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&misspelt, &candidate.as_ref().to_lowercase()), candidate))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}
