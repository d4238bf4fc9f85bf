//! The schedd node.

pub mod auth;
pub mod error;
pub mod history;
