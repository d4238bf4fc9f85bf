//! Alerts: telling people that a job is in trouble, once, and that it has recovered.
//!
//! Alerts follow from the state, not from a stream of events. The leader sweeps the jobs and compares what it sees
//! (`signs`) with what has been said so far (`incident`), which is replicated. So a hundred failures are one incident,
//! a run costs nothing, and a new leader goes on exactly where the old one stopped. That a channel was told is
//! recorded after the telling: a leader that dies in between causes one repeat, never a silence.
//!
//! `signs`, `incident`, `sweep`, `notice` and `post` are pure. `watch` drives them, and `send` does the IO. None of it
//! is on the planner's thread, and each channel has its own task, so a receiver that hangs holds up only itself.

mod incident;
mod notice;
mod operations;
mod post;
mod reach;
mod send;
mod signs;
mod sweep;
#[cfg(test)]
mod tests;
mod watch;

#[cfg(test)]
pub use sweep::{Slice, heard, slice};
pub use watch::watch;
