//! What a handler returns, and how that becomes the end of an attempt.

use std::any::Any;
use std::error::Error;
use std::fmt::Write;

use sched_core::limits::VALUE_BYTES;
use serde::Serialize;

use crate::attempt::{Declined, Interrupted};
use crate::protocol::Ending;

/// Any error, or any text, with which a handler fails.
pub type HandlerError = Box<dyn Error + Send + Sync>;

/// What a handler returns. `T` is `()`, or a struct or map that becomes params of the next step and of child jobs.
pub type HandlerResult<T = ()> = Result<T, HandlerError>;

pub(crate) fn ending_of<T: Serialize>(result: HandlerResult<T>) -> Ending {
    match result {
        Ok(_) if size_of::<T>() == 0 => Ending::Succeeded(String::new()),
        Ok(value) => match serde_json::to_string(&value) {
            Ok(json) => returning(json),
            Err(error) => Ending::Failed(format!("the returned params cannot be written as JSON: {error}")),
        },
        Err(error) if error.is::<Interrupted>() => Ending::Interrupted,
        Err(error) if error.is::<Declined>() => Ending::NotStarted,
        Err(error) => Ending::Failed(with_causes(&*error)),
    }
}

/// Success with this JSON, if it can serve as params.
fn returning(json: String) -> Ending {
    match json.as_str() {
        "null" | "{}" => Ending::Succeeded(String::new()),
        _ if !json.starts_with('{') => Ending::Failed(
            "the work was done, but its returned params are not a JSON object: name each value".into(),
        ),
        _ if json.len() > VALUE_BYTES => Ending::Failed(format!(
            "the work was done, but its returned params take {} bytes, over the limit of {VALUE_BYTES}: \
             return where the data is instead",
            json.len()
        )),
        _ => Ending::Succeeded(json),
    }
}

/// Success with text that should be JSON.
#[cfg(any(feature = "command", feature = "http"))]
pub(crate) fn returning_text(text: &[u8]) -> Ending {
    match serde_json::from_slice::<&serde_json::value::RawValue>(text) {
        Ok(json) => returning(json.get().into()),
        Err(error) => {
            Ending::Failed(format!("the work was done, but its returned params are not JSON: {error}"))
        }
    }
}

pub(crate) fn panicked(payload: Box<dyn Any + Send>) -> Ending {
    let text =
        payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    Ending::Failed(format!("the handler panicked: {}", text.unwrap_or("no message")))
}

pub(crate) fn with_causes(mut error: &dyn Error) -> String {
    let mut text = error.to_string();
    while let Some(cause) = error.source() {
        _ = write!(text, ": {cause}");
        error = cause;
    }
    text
}
