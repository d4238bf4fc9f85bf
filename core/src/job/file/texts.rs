//! Other systems' YAML and JSON, read with the same care and limits as a job file.

use serde_json::Value;

use super::fault::{Fault, FileError, Place};
use super::tree::{self, Kind, Node};

/// The documents of a file, with each value other than null as the text that was written.
pub fn parse_texts(text: &str, file_name: &str) -> Result<Vec<Value>, FileError> {
    let text = tree::escape_unprintable(text);
    let documents = tree::parse(&text).map_err(|misread| {
        let place = Place { file: file_name.into(), line: misread.line.unwrap_or(1) };
        FileError { faults: vec![Fault { place, subject: String::new(), error: misread.error }] }
    })?;
    Ok(documents.iter().map(texts).collect())
}

fn texts(node: &Node<'_>) -> Value {
    match &node.kind {
        Kind::Scalar { .. } => node.text().into(),
        Kind::List(items) => items.iter().map(texts).collect(),
        Kind::Map(entries) => entries.iter().map(|entry| (&*entry.key, texts(&entry.value))).collect(),
    }
}
