//! What an edit changes, field by field.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One changed field. A text is shown as it is and anything else as JSON; None means that the field is absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldChange {
    /// Such as `cron` or `retry.max`.
    pub field: String,
    pub old: Option<String>,
    pub new: Option<String>,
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
        _ => {
            let show = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let (mut old_text, mut new_text) = (old.map(show), new.map(show));
            // Only quotes tell the text "1" from the number.
            if old_text == new_text {
                (old_text, new_text) = (old.map(Value::to_string), new.map(Value::to_string));
            }
            changes.push(FieldChange { field: path.to_owned(), old: old_text, new: new_text });
        }
    }
}
