//! What applying events gives to history.

use std::sync::Arc;

use crate::event::{Audited, Printed};
use crate::id::JobId;
use crate::job::JobSpec;
use crate::model::{Gap, Run, Source};
use crate::time::WallTime;
use crate::wire::Text;

/// Something that has left `State`, or never entered it. Every replica derives the same records in the same order.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// A run ended. The same id comes again, with a higher `Run::reopened`, if the run is retried or revived.
    /// Whether to keep it is history's reading of `spec.history`.
    Run {
        spec: Arc<JobSpec>,
        run: Run,
    },
    /// A range stopped growing.
    Gap {
        spec: Arc<JobSpec>,
        gap: Gap,
    },
    Output {
        at: WallTime,
        output: Printed,
    },
    Job {
        at: WallTime,
        job: JobId,
        spec: Arc<JobSpec>,
        by: Text,
        change: JobChange,
    },
    Audit {
        at: WallTime,
        line: Audited,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobChange {
    Defined { version: u32, source: Source },
    Paused,
    Resumed,
    Deleted,
}
