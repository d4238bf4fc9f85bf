//! The schedd node.

mod alert;
pub mod api;
mod archive;
pub mod auth;
mod clock;
pub mod cluster;
mod console;
pub mod dev;
pub mod error;
mod folder;
mod halt;
pub mod history;
mod leader;
pub mod node;
mod peers;
mod raft;
pub mod service;
pub mod setup;
mod workers;
