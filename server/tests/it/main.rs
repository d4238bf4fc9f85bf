//! Tests of real `schedd` processes.

mod harness;

mod alerts;
mod api;
mod backup;
#[cfg(feature = "faults")]
mod clocks;
mod console;
mod damage;
mod dev;
mod failover;
mod formats;
mod membership;
mod port;
mod streams;
#[cfg(feature = "faults")]
mod upgrade;
