//! One job's settings. Each is taken when it is translated, so that what remains can be reported.

use std::collections::{BTreeMap, HashMap};

use sched_core::limits;

use super::properties::split_key;
use crate::import::credentials::is_secret_name;
use crate::import::words::folded;

/// The values that Spring's `${name}` can stand for, or None where such text means only itself.
pub type Placeholders<'a> = Option<&'a HashMap<&'a str, &'a str>>;

pub struct Config<'a> {
    /// Each setting's key as it was written, and its value, by its usual key: `jobname` or `props.http.uri`.
    settings: BTreeMap<String, (String, &'a str)>,
    placeholders: Placeholders<'a>,
    pub notes: Vec<String>,
}

impl<'a> Config<'a> {
    pub fn new(placeholders: Placeholders<'a>) -> Config<'a> {
        Config { settings: BTreeMap::new(), placeholders, notes: Vec::new() }
    }

    pub fn insert(&mut self, key: &str, value: &'a str) {
        let (field, rest) = split_key(key);
        let dot = if rest.is_empty() { "" } else { "." };
        let usual = format!("{}{dot}{}", folded(field), rest.replace(['[', ']'], "").to_lowercase());
        self.settings.insert(usual, (key.to_owned(), value));
    }

    /// A setting that is given and not empty.
    pub fn take(&mut self, key: &str) -> Result<Option<String>, String> {
        let Some((written, value)) = self.settings.remove(key) else { return Ok(None) };
        let value = self.resolve(value, 0).map_err(|cause| format!("{written}: {cause}"))?;
        Ok(Some(value.trim().to_owned()).filter(|value| !value.is_empty()))
    }

    pub fn flag(&mut self, key: &str) -> Result<bool, String> {
        match self.take(key)?.map(|word| word.to_lowercase()).as_deref() {
            Some("true" | "yes" | "on" | "1") => Ok(true),
            None | Some("false" | "no" | "off" | "0") => Ok(false),
            Some(other) => Err(format!("{key} is `{other}`, which is neither true nor false")),
        }
    }

    pub fn number(&mut self, key: &str) -> Result<Option<u32>, String> {
        let parse = |text: String| {
            text.strip_suffix(".0")
                .unwrap_or(&text)
                .parse()
                .map_err(|_| format!("{key} is `{text}`, which is not a whole number"))
        };
        self.take(key)?.map(parse).transpose()
    }

    /// Takes the setting at `key` and all those under it, and gives their values unresolved.
    pub fn take_all(&mut self, key: &str) -> Vec<&'a str> {
        let is_under = |usual: &str| {
            usual.strip_prefix(key).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let taken = self.settings.extract_if(.., |usual, _| is_under(usual));
        taken.map(|(_, (_, value))| value).filter(|value| !value.is_empty()).collect()
    }

    /// The keys, as they were written, of the settings that were not taken.
    pub fn leftovers(&self) -> Vec<&str> {
        self.settings
            .values()
            .filter(|(_, value)| !value.is_empty())
            .map(|(written, _)| written.as_str())
            .collect()
    }

    fn resolve(&mut self, text: &str, depth: u8) -> Result<String, String> {
        let Some(placeholders) = self.placeholders else { return Ok(text.to_owned()) };
        let (mut resolved, mut rest) = (String::new(), text);
        // Few and shallow, so that placeholders that name each other can neither loop nor multiply.
        for _ in 0..8 {
            let Some((before, (inside, after))) =
                rest.split_once("${").and_then(|(before, open)| Some((before, open.split_once('}')?)))
            else {
                return Ok(resolved + rest);
            };
            let (name, default) =
                inside.split_once(':').map_or((inside, None), |(name, default)| (name, Some(default)));
            if is_secret_name(&name.replace('.', "_")) {
                return Err(format!(
                    "`${{{name}}}` is a secret, which is not copied; put `${{env:NAME}}` in the job by hand"
                ));
            }
            let value = match (placeholders.get(name), default) {
                _ if depth >= 3 || inside.contains("${") => break,
                (Some(value), _) => self.resolve(value, depth + 1)?,
                (None, Some(default)) => {
                    self.notes.push(format!("`${{{name}}}` is not set in this file, so its default is used"));
                    default.to_owned()
                }
                (None, None) => {
                    return Err(format!("`${{{name}}}` is not set in this file; put its value in"));
                }
            };
            resolved += before;
            resolved += &value;
            if resolved.len() > limits::VALUE_BYTES {
                break;
            }
            rest = after;
        }
        Err("its placeholders are too many, too long or nested; put their values in".to_owned())
    }
}
