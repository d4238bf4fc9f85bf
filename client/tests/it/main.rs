//! The protocol against a scripted clock, the library against scripted nodes, and actions as real processes.

mod admin;
mod commands;
mod config;
mod http;
mod node;
mod process;
mod session;
mod supervisor;
mod worker;
