//! Choosing jobs by their labels.

use std::fmt;
use std::str::FromStr;

use super::error::quoted;
use super::spec::JobSpec;

const TERMS_MAX: usize = 32;

/// Conditions that must all hold, apart by commas: `team=data`, `tier!=test`, `nightly` (has the label) and
/// `!nightly`. It is never empty, so an unset shell variable cannot select every job.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector(Vec<Term>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    key: String,
    value: Option<String>,
    negated: bool,
}

impl Selector {
    pub fn matches(&self, job: &JobSpec) -> bool {
        self.0.iter().all(|term| {
            let has = job
                .labels
                .get(&term.key)
                .is_some_and(|found| term.value.as_ref().is_none_or(|value| value == found));
            has != term.negated
        })
    }
}

fn parse_term(text: &str) -> Result<Term, String> {
    let (key, value, negated) = match text.split_once('=') {
        Some((key, value)) => match key.strip_suffix('!') {
            Some(key) => (key, Some(value), true),
            None => (key, Some(value.trim_prefix('=')), false),
        },
        None => text.strip_prefix('!').map_or((text, None, false), |key| (key, None, true)),
    };
    if key.trim().is_empty() || key.contains('!') {
        return Err(format!(
            "{} is not a condition on a label, such as team=data or tier!=test",
            quoted(text)
        ));
    }
    Ok(Term { key: key.trim().to_owned(), value: value.map(|value| value.trim().to_owned()), negated })
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Selector, String> {
        if text.split(',').nth(TERMS_MAX).is_some() {
            return Err(format!("a selector may have {TERMS_MAX} conditions at most"));
        }
        text.split(',').map(|term| parse_term(term.trim())).collect::<Result<_, _>>().map(Selector)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, Term { key, value, negated }) in self.0.iter().enumerate() {
            let (comma, not) = (if index > 0 { "," } else { "" }, if *negated { "!" } else { "" });
            match value {
                Some(value) => write!(formatter, "{comma}{key}{not}={value}")?,
                None => write!(formatter, "{comma}{not}{key}")?,
            }
        }
        Ok(())
    }
}
