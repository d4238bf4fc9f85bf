//! Stopping rather than guessing. A node that cannot vouch for its data exits at once, as if it had lost power,
//! and the others carry on.

use std::fmt::Display;

/// What to do about a node whose data cannot be used.
pub const REPLACE: &str = "replace this node: run `schedctl cluster remove` with its id, then `schedctl cluster \
                           add` with its address, and start the folder which that gives. If no majority is left, \
                           run `schedd restore` on a backup";

/// Ends the process. The reason names its remedy.
pub fn halt(reason: impl Display) -> ! {
    use std::io::Write;
    // Standard error may be a file on the disk that has just filled up.
    let _ = writeln!(std::io::stderr(), "schedd stops: {reason}");
    std::process::exit(1)
}

/// The reason to give when reading or writing the data folder failed.
pub fn disk_failure(cause: impl Display) -> String {
    format!(
        "this node's data cannot be used: {cause}. If the disk is full, make room and start the node again. If \
         a newer schedd wrote the data, run that version. If the data is damaged, {REPLACE}"
    )
}
