//! The pages, a file each, with the actions that their forms post to.

pub mod alerts;
pub mod audit;
mod draft;
pub mod editor;
pub mod job;
pub mod jobs;
pub mod nodes;
pub mod overview;
pub mod run;
pub mod runs;
pub mod workers;

use super::visit::Failure;
use crate::error::ApiError;

pub async fn unknown() -> Failure {
    ApiError::not_found("the console has no page at this address").into()
}
