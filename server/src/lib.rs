//! The schedd node.

mod alert;
mod api;
mod archive;
mod auth;
mod clock;
mod cluster;
mod console;
pub mod dev;
mod error;
mod folder;
#[cfg(test)]
mod freeze;
mod halt;
mod history;
mod leader;
pub mod node;
mod peers;
mod raft;
mod service;
pub mod setup;
mod workers;

/// For the simulation, which speaks to workers as a node does.
pub use workers::convert as worker_messages;
