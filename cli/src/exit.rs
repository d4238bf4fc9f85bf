//! How a command ends. The status tells a script whether trying again is safe.

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use sched_client::AdminError;

use crate::output::{self, Tone, text};

const FAILED: u8 = 1;
const UNAVAILABLE: u8 = 3;
const OUTCOME_UNKNOWN: u8 = 4;
/// What a shell reports for a process that SIGPIPE ended. Zero would vouch for a run that nobody waited for.
const READER_LEFT: u8 = 141;

/// Says what went wrong, if anything did.
pub fn report(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe) {
        return READER_LEFT.into();
    }
    let message = text::lines(&format!("{error:#}")).replace('\n', "\n       ");
    output::note(format!("{} {message}", Tone::Bad.on_stderr("error:")));
    match error.downcast_ref() {
        _ if is_outage(&error) => UNAVAILABLE.into(),
        Some(AdminError::OutcomeUnknown { request_id, .. }) => {
            output::note(format!("To repeat it safely, add --request-id {request_id}"));
            OUTCOME_UNKNOWN.into()
        }
        _ => FAILED.into(),
    }
}

/// Whether nothing was done because the cluster is away or busy, so that asking again later may work.
pub fn is_outage(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().map(AdminError::code);
    matches!(code, Some("no_cluster" | "no_quorum" | "busy" | "history_incomplete"))
}
