//! Params on their way from shards to the next step and to child jobs. They are JSON objects, merged by top-level
//! key, and a later one wins.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::limits;
use crate::model::{Run, Shard};
use crate::wire::Text;

/// Merged params would be larger than params may be.
#[derive(Clone, Copy)]
pub(super) struct TooLarge;

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// Says what is wrong with params, if anything is.
pub(super) fn check(text: &str) -> Result<(), String> {
    if text.len() > limits::VALUE_BYTES {
        return Err(format!("are {} bytes, over the limit of {}", text.len(), limits::VALUE_BYTES));
    }
    serde_json::from_str::<Object>(text).map(drop).map_err(|error| format!("are not a JSON object: {error}"))
}

pub(super) fn merge<'a>(objects: impl IntoIterator<Item = &'a Text>) -> Result<Option<Text>, TooLarge> {
    let mut merged = Object::new();
    for text in objects {
        // Everything here passed `check`, or is the empty text that stands for nothing.
        merged.extend(serde_json::from_str::<Object>(text).unwrap_or_default());
    }
    if merged.is_empty() {
        return Ok(None);
    }
    let text = serde_json::to_string(&merged).ok().filter(|text| text.len() <= limits::VALUE_BYTES);
    Ok(Some(text.ok_or(TooLarge)?.into()))
}

pub(super) fn for_next_step(run: &Run) -> Result<Option<Text>, TooLarge> {
    merge(run.params().into_iter().chain(run.shards.iter().filter_map(Shard::returned)))
}

/// What all the run's steps returned.
pub(super) fn returned_by(run: &Run) -> Result<Option<Text>, TooLarge> {
    let earlier = run.details.iter().flat_map(|details| &details.steps).flat_map(|step| &step.shards);
    merge(earlier.chain(&run.shards).filter_map(Shard::returned))
}
