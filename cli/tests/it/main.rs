//! `schedctl` as a real process.

mod import;
