//! What is wrong with job files, and where.

use std::fmt;
use std::sync::Arc;

use crate::job::error::JobError;

/// A line of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub file: Arc<str>,
    /// From 1.
    pub line: u32,
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.file, self.line)
    }
}

/// One fault, shown as ``jobs.yaml:7: job `backup`: cron: ...``.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub place: Place,
    /// What the fault is in, such as ``job `backup` ``. It and the field are empty for a fault in the file itself.
    pub subject: String,
    pub error: JobError,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.place)?;
        let parts = [&self.subject, &self.error.field, &self.error.cause];
        parts.iter().filter(|part| !part.is_empty()).try_for_each(|part| write!(formatter, ": {part}"))
    }
}

/// The first few faults, one to a line, so that one round of editing can fix several.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileError {
    pub faults: Vec<Fault>,
}

impl FileError {
    pub(super) const FAULTS_MAX: usize = 10;

    /// Fails with the first of these faults, if there are any.
    pub(crate) fn check(faults: impl IntoIterator<Item = Fault>) -> Result<(), FileError> {
        let faults: Vec<Fault> = faults.into_iter().take(FileError::FAULTS_MAX).collect();
        if faults.is_empty() { Ok(()) } else { Err(FileError { faults }) }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.faults.iter().map(Fault::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for FileError {}
