//! What an edit changes, field by field.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One changed field. None means that the field is absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldChange {
    /// Such as `cron` or `retry.max`.
    pub field: String,
    pub old: Option<Value>,
    pub new: Option<Value>,
}

/// The changes between two versions of a job, a calendar or a channel. A default shows as its value.
pub fn diff<T: Serialize>(old: &T, new: &T) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    let (old, new) = (serde_json::to_value(old).ok(), serde_json::to_value(new).ok());
    compare("", old.as_ref(), new.as_ref(), &mut changes);
    changes
}

fn compare(path: &str, old: Option<&Value>, new: Option<&Value>, changes: &mut Vec<FieldChange>) {
    match (old, new) {
        _ if old == new => {}
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
                let dot = if path.is_empty() { "" } else { "." };
                compare(&format!("{path}{dot}{key}"), old.get(key), new.get(key), changes);
            }
        }
        _ => changes.push(FieldChange { field: path.to_owned(), old: old.cloned(), new: new.cloned() }),
    }
}
