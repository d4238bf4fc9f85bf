//! What openraft needs from us: a log, a state machine and snapshots. The network is in `peers`.
//!
//! Raft runs on a thread of its own that does nothing slow: syncing, snapshots and all but the smallest applies are
//! handed to other threads, so that no amount of work can delay a heartbeat into an election.

pub mod codec;
pub mod log;
mod log_disk;
pub mod machine;
mod seal;
pub mod snapshots;
mod spool;
#[cfg(test)]
mod tests;
mod types;

pub use types::*;

pub type Raft = openraft::Raft<Types, machine::Machine>;
