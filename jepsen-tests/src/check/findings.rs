//! What the invariants have found so far.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

#[derive(Debug)]
pub struct Violation {
    pub invariant: &'static str,
    pub message: String,
    /// The records that cannot all be true.
    pub events: Vec<Value>,
}

#[derive(Default)]
pub struct Findings {
    /// The one being checked.
    pub invariant: &'static str,
    pub violations: Vec<Violation>,
    pub doubts: Vec<String>,
    pub exceptions: BTreeMap<&'static str, u64>,
}

impl Findings {
    /// `events` is one record, or a tuple or list of them.
    pub fn broken(&mut self, message: impl Into<String>, events: impl Serialize) {
        let events = match serde_json::json!(events) {
            Value::Array(events) => events,
            event => vec![event],
        };
        self.violations.push(Violation { invariant: self.invariant, message: message.into(), events });
    }
}
