//! A message's fields as CSV, which the HTTP API and the CLI both offer.

use serde_json::Value;

/// The JSON of one field as the text of a cell, not yet quoted. Text that a spreadsheet would run as a formula gets
/// an apostrophe in front.
pub fn csv_cell(value: &Value) -> String {
    let text = match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" ")
        }
        other => return other.to_string(),
    };
    let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}") } else { text }
}
