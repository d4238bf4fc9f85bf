//! Params on their way from shards to the next step and to child jobs. They are JSON objects, merged by top-level
//! key, and a later one wins.

use crate::job::params::{self, Object};
use crate::limits;
use crate::model::{Run, Shard};
use crate::wire::Text;

/// Merged params would be larger than params may be.
#[derive(Clone, Copy)]
pub(super) struct TooLarge;

/// Says what is wrong with params, if anything is.
pub(super) fn check(text: &str) -> Result<(), String> {
    if text.len() > limits::VALUE_BYTES {
        return Err(format!("are {} bytes, over the limit of {}", text.len(), limits::VALUE_BYTES));
    }
    serde_json::from_str::<Object>(text).map(drop).map_err(|error| format!("are not a JSON object: {error}"))
}

pub(super) fn merge<'a>(objects: impl IntoIterator<Item = &'a Text>) -> Result<Option<Text>, TooLarge> {
    match params::merge(objects.into_iter().map(|text| &**text)) {
        json if json == "{}" => Ok(None),
        json if json.len() > limits::VALUE_BYTES => Err(TooLarge),
        json => Ok(Some(json.into())),
    }
}

pub(super) fn for_next_step(run: &Run) -> Result<Option<Text>, TooLarge> {
    merge(run.params().into_iter().chain(run.shards.iter().filter_map(Shard::returned)))
}

/// What all the run's steps returned.
pub(super) fn returned_by(run: &Run) -> Result<Option<Text>, TooLarge> {
    let earlier = run.details.iter().flat_map(|details| &details.steps).flat_map(|step| &step.shards);
    merge(earlier.chain(&run.shards).filter_map(Shard::returned))
}
