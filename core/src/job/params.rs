//! The values that a job hands to its shards.
//!
//! Params stay JSON text from the log to the handler. Most runs neither merge nor replace anything, and so cost
//! one copy.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;

use super::error::quoted;
use super::forms::{Forms, deserialize_forms, schema};
use crate::time::WallTime;

/// What follows `${` in each placeholder.
const PLACEHOLDERS: [&str; 3] = ["sharding}", "shardingCount}", "triggerTime}"];

/// A JSON object, as text.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Params(Box<RawValue>);

impl Params {
    pub fn as_json(&self) -> &str {
        self.0.get()
    }

    /// Params that reach the handler as they are, even where they look like placeholders.
    pub fn literal(value: &serde_json::Value) -> Params {
        let escape = |json: String, name: &&str| json.replace(&format!("${{{name}"), &format!("$${{{name}"));
        let json = PLACEHOLDERS.iter().fold(value.to_string(), escape);
        Params(RawValue::from_string(json).expect("a `$` inside a string leaves JSON valid"))
    }
}

impl From<serde_json::Value> for Params {
    fn from(value: serde_json::Value) -> Params {
        Params(serde_json::value::to_raw_value(&value).expect("a JSON value can be written as JSON"))
    }
}

impl PartialEq for Params {
    fn eq(&self, other: &Params) -> bool {
        self.as_json() == other.as_json()
    }
}

schema!(Params, {"type": "object"});

/// A JSON object whose values are left as text.
pub(crate) type Object<'a> = BTreeMap<String, &'a RawValue>;

/// The top-level keys of these objects, where a later one wins. A text that is no object stands for nothing.
pub(crate) fn merge<'a>(objects: impl IntoIterator<Item = &'a str>) -> String {
    let entries =
        objects.into_iter().flat_map(|json| serde_json::from_str::<Object>(json).unwrap_or_default());
    let mut merged = Object::new();
    merged.extend(entries);
    serde_json::to_string(&merged).expect("the keys are strings and the values JSON")
}

/// Replaces placeholders in JSON text. They can only stand inside strings, and no replacement needs escaping.
pub(super) fn fill(json: &str, shard: u32, shards: u32, instant: WallTime) -> String {
    let values: [&dyn std::fmt::Display; 3] = [&shard, &shards, &instant];
    let (mut filled, mut rest) = (String::with_capacity(json.len()), json);
    while let Some((before, after)) = rest.split_once("${") {
        filled.push_str(before);
        rest = after;
        match PLACEHOLDERS.into_iter().zip(values).find(|(name, _)| after.starts_with(name)) {
            None => filled.push_str("${"),
            Some(_) if before.ends_with('$') => filled.push('{'),
            Some((name, value)) => {
                write!(filled, "{value}").expect("writing to a string cannot fail");
                rest = &after[name.len()..];
            }
        }
    }
    filled + rest
}

/// A text for each of some shards. However it was written, equal meanings are equal values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ShardParams(Box<[(u32, Box<str>)]>);

impl ShardParams {
    /// The shard's param, or an empty text.
    pub fn get(&self, shard: u32) -> &str {
        self.0.binary_search_by_key(&shard, |(shard, _)| *shard).map_or("", |index| &self.0[index].1)
    }

    /// The listed shards and their params, in shard order.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &str)> {
        self.0.iter().map(|(shard, param)| (*shard, &**param))
    }

    fn from_numbered<'a>(entries: impl Iterator<Item = (&'a str, &'a str)>) -> Result<ShardParams, String> {
        let mut params = BTreeMap::new();
        for (shard, param) in entries {
            let shard: u32 =
                shard.trim().parse().map_err(|_| format!("{} is not a shard's number", quoted(shard)))?;
            if params.insert(shard, param.into()).is_some() {
                return Err(format!("shard {shard} is given twice"));
            }
        }
        Ok(ShardParams(params.into_iter().collect()))
    }
}

impl<S: Into<Box<str>>> FromIterator<S> for ShardParams {
    fn from_iter<I: IntoIterator<Item = S>>(params: I) -> ShardParams {
        ShardParams((0..).zip(params.into_iter().map(Into::into)).collect())
    }
}

impl std::str::FromStr for ShardParams {
    type Err = String;

    /// Reads `0=a,1=b`.
    fn from_str(text: &str) -> Result<ShardParams, String> {
        let entries = text.split(',').filter(|entry| !entry.trim().is_empty()).map(|entry| {
            let (shard, param) = entry.split_once('=')?;
            Some((shard, param.trim()))
        });
        let entries: Option<Vec<_>> = entries.collect();
        let entries = entries.ok_or_else(|| format!("{} is not {}", quoted(text), Self::EXPECTED))?;
        ShardParams::from_numbered(entries.into_iter())
    }
}

impl Forms for ShardParams {
    const EXPECTED: &'static str = "a list, a map by shard number, or text such as `0=a,1=b`";

    fn from_text(text: &str) -> Result<ShardParams, String> {
        text.parse()
    }

    fn from_list<'de, D: Deserializer<'de>>(list: D) -> Result<ShardParams, D::Error> {
        Vec::<Box<str>>::deserialize(list).map(ShardParams::from_iter)
    }

    fn from_map<'de, D: Deserializer<'de>>(map: D) -> Result<ShardParams, D::Error> {
        let params = BTreeMap::<String, String>::deserialize(map)?;
        let entries = params.iter().map(|(shard, param)| (shard.as_str(), param.as_str()));
        ShardParams::from_numbered(entries).map_err(serde::de::Error::custom)
    }
}

impl Serialize for ShardParams {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.last().is_none_or(|(shard, _)| *shard as usize == self.0.len() - 1) {
            serializer.collect_seq(self.iter().map(|(_, param)| param))
        } else {
            serializer.collect_map(self.iter())
        }
    }
}

deserialize_forms!(ShardParams);
schema!(ShardParams, {
    "type": ["array", "object", "string"],
    "items": {"type": ["string", "number", "boolean"]},
    "additionalProperties": {"type": ["string", "number", "boolean"]}
});
