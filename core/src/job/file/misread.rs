//! A fault found while reading, which gathers its line and its field's path on the way out.

use std::fmt::Display;

use serde::de::{self, Expected, Unexpected};

use crate::job::error::{JobError, nearest, quoted};

#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub(super) struct Misread {
    pub line: Option<u32>,
    pub error: JobError,
}

impl Misread {
    pub fn new(line: u32, cause: impl Into<String>) -> Misread {
        Misread { line: Some(line), error: JobError::new("", cause) }
    }

    pub fn too_heavy(line: u32) -> Misread {
        Misread::new(line, "the file is too large once its aliases and defaults are expanded; split it")
    }

    /// The same fault, seen from the field that holds it.
    pub fn within(self, field: impl Display, line: u32) -> Misread {
        Misread { line: self.line.or(Some(line)), error: self.error.within(field) }
    }

    fn unknown(what: &str, word: &str, known: &[&str]) -> Misread {
        let remedy = match nearest(word, known) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => format!("use one of: {}", known.join(", ")),
        };
        de::Error::custom(format_args!("unknown {what} {}; {remedy}", quoted(word)))
    }
}

impl de::Error for Misread {
    fn custom<T: Display>(cause: T) -> Misread {
        Misread { line: None, error: JobError::new("", cause.to_string()) }
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Misread {
        let found = match found {
            Unexpected::Str(text) => quoted(text),
            Unexpected::Unit => "no value (write \"\" for an empty text)".to_owned(),
            Unexpected::Seq => "a list".to_owned(),
            Unexpected::Map => "a map".to_owned(),
            other => other.to_string(),
        };
        let expected = expected.to_string().replace("a sequence", "a list");
        Misread::custom(format_args!("expected {expected}, found {found}"))
    }

    fn unknown_variant(word: &str, known: &'static [&'static str]) -> Misread {
        Misread::unknown("value", word, known)
    }

    fn unknown_field(word: &str, known: &'static [&'static str]) -> Misread {
        Misread::unknown("field", word, known)
    }

    fn missing_field(field: &'static str) -> Misread {
        Misread::custom(format_args!("`{field}` is missing; add it"))
    }

    fn duplicate_field(field: &'static str) -> Misread {
        Misread::custom(format_args!("`{field}` is given twice; keep one"))
    }
}
