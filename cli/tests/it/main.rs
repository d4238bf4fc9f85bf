//! `schedctl` as a real process.

mod apply;
mod cluster;
mod harness;
mod import;
mod jobs;
mod offline;
mod runs;
mod terminal;
