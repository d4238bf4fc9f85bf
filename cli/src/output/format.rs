//! The forms of output that are for programs.

use anyhow::Result;
use sched_client::proto::csv_cell;
use sched_core::job::JobFile;
use serde::Serialize;
use serde_json::Value;

use super::text;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Jsonl,
    Csv,
}

impl Format {
    /// One reply as text that ends in a newline, or as nothing.
    pub fn render<T: Serialize>(self, reply: &T, for_people: impl FnOnce(&T) -> String) -> Result<String> {
        let mut rendered = match self {
            Format::Table => for_people(reply),
            Format::Json => json(reply, true)?,
            Format::Jsonl => json(reply, false)?,
            Format::Csv => String::from_utf8(csv_of(serde_json::to_value(reply)?)?)?,
        };
        if !rendered.is_empty() && !rendered.ends_with('\n') {
            rendered.push('\n');
        }
        Ok(rendered)
    }

    /// A job file has no rows: it is YAML for people, and JSON for programs.
    pub fn job_file(self, file: &JobFile) -> String {
        if self == Format::Table { file.to_yaml() } else { file.to_json() }
    }
}

/// JSON in which the controls that the standard lets through are escaped as well.
pub fn json(value: &impl Serialize, pretty: bool) -> Result<String> {
    let json = if pretty { serde_json::to_string_pretty(value)? } else { serde_json::to_string(value)? };
    Ok(text::replace_controls(&json, &['\n'], |control| format!("\\u{:04x}", u32::from(control))))
}

/// A reply that is not one of the lists: a row for it, or for each of its items, under the names of their fields.
fn csv_of(reply: Value) -> Result<Vec<u8>> {
    let rows = if let Value::Array(rows) = reply { rows } else { vec![reply] };
    let lines: Result<Vec<_>> = match rows.first() {
        Some(Value::Object(first)) => {
            let header = csv_line(&first.keys().cloned().map(Value::from).collect::<Vec<_>>());
            [header]
                .into_iter()
                .chain(rows.iter().map(|row| csv_line(first.keys().map(|field| &row[field]))))
                .collect()
        }
        _ => rows.iter().map(|row| csv_line([row])).collect(),
    };
    Ok(lines?.concat())
}

/// One CSV record, harmless to a spreadsheet and to a terminal.
pub fn csv_line<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<Vec<u8>> {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(512).from_writer(Vec::new());
    writer.write_record(values.into_iter().map(|value| text::lines(&csv_cell(value))))?;
    Ok(writer.into_inner()?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_spreadsheet_runs_nothing_and_keeps_numbers() {
        let values = [json!("=1+1"), json!("\t@sum"), json!(-3), json!("a,\"b\"\nc"), Value::Null];
        assert_eq!(csv_line(&values).unwrap(), b"'=1+1,'\t@sum,-3,\"a,\"\"b\"\"\nc\",\n");
    }

    #[test]
    fn json_keeps_controls_but_does_not_print_them() {
        let value = json!({"name": "a\u{1b}\u{9b}\u{202e}\n备份"});
        let printed = super::json(&value, false).unwrap();
        assert_eq!(printed, r#"{"name":"a\u001b\u009b\u202e\n备份"}"#);
        assert_eq!(serde_json::from_str::<Value>(&printed).unwrap(), value);
    }
}
