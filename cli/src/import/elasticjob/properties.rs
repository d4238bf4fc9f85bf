//! Settings as a flat list of dotted keys, from Java properties or from YAML and JSON.

use anyhow::{Result, ensure};
use serde_json::Value;

const KEY_BYTES: usize = 1024;

pub type Properties = Vec<(String, String)>;

/// Adds the texts within `value`, which stands at `key`.
pub fn flatten(key: &str, value: &Value, properties: &mut Properties) -> Result<()> {
    ensure!(key.len() <= KEY_BYTES, "a key is longer than {KEY_BYTES} bytes; shorten it");
    match value {
        Value::Object(map) => {
            let dot = if key.is_empty() { "" } else { "." };
            map.iter()
                .try_for_each(|(name, value)| flatten(&format!("{key}{dot}{name}"), value, properties))?
        }
        Value::Array(list) => (0..)
            .zip(list)
            .try_for_each(|(index, value)| flatten(&format!("{key}[{index}]"), value, properties))?,
        _ => properties.push((key.to_owned(), value.as_str().unwrap_or_default().to_owned())),
    }
    Ok(())
}

/// A key's first part and the rest. Brackets keep the dots inside them.
pub fn split_key(key: &str) -> (&str, &str) {
    let (first, rest) = match key.strip_prefix('[').and_then(|key| key.split_once(']')) {
        Some(parts) => parts,
        None => key.split_at(key.find(['.', '[']).unwrap_or(key.len())),
    };
    (first, rest.trim_prefix('.'))
}

/// Reads a `.properties` file: one list for each of the documents that Spring parts with `#---`.
pub fn parse(text: &str) -> Vec<Properties> {
    let (mut documents, mut properties) = (Vec::new(), Properties::new());
    let mut lines = text.lines().map(str::trim_start);
    while let Some(mut line) = lines.next() {
        if matches!(line.trim_end(), "#---" | "!---") {
            documents.push(std::mem::take(&mut properties));
        }
        if line.is_empty() || line.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = String::new();
        while (line.len() - line.trim_end_matches('\\').len()) % 2 == 1 {
            whole.push_str(&line[..line.len() - 1]);
            line = lines.next().unwrap_or_default();
        }
        whole.push_str(line);
        let mut escaped = false;
        let end = whole.find(|c: char| {
            let ends_key = !escaped && (c == '=' || c == ':' || c.is_whitespace());
            escaped = !escaped && c == '\\';
            ends_key
        });
        let (key, rest) = whole.split_at(end.unwrap_or(whole.len()));
        let rest = rest.trim_start();
        properties.push((unescape(key), unescape(rest.trim_prefix(['=', ':']).trim_start())));
    }
    documents.push(properties);
    documents
}

fn unescape(text: &str) -> String {
    let (mut units, mut characters) = (Vec::new(), text.chars());
    while let Some(mut character) = characters.next() {
        if character == '\\' {
            let code = characters
                .as_str()
                .strip_prefix('u')
                .and_then(|rest| u16::from_str_radix(rest.get(..4)?, 16).ok());
            if let Some(unit) = code {
                units.push(unit);
                characters.nth(4);
                continue;
            }
            character = match characters.next() {
                Some('n') => '\n',
                Some('t') => '\t',
                Some('r') => '\r',
                Some('f') => '\u{c}',
                other => other.unwrap_or('\\'),
            };
        }
        units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16_lossy(&units)
}
