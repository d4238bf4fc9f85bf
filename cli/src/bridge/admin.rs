//! The calls that executors make, in the spellings of XXL-JOB 2.2 to 3.5.
//!
//! Every answer is HTTP 200, with the verdict in the body's `code`.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::routing::post;
use axum::{Json, Router};
use futures_util::future::join_all;
use sched_client::Ending;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::executor::{APP_HEADER, Executor, SUCCESS, TOKEN_HEADER};
use super::registry::Registry;

/// An executor sends all the callbacks that it has gathered at once, each with up to 50,000 characters.
const BODY_BYTES: usize = 64 << 20;
/// How long a callback's answer waits for its results to be durable. Executors give up after 3 s.
const DURABLE_WAIT: Duration = Duration::from_millis(2500);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registration {
    registry_group: String,
    registry_key: String,
    registry_value: String,
}

#[derive(Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase", expecting = "expected a list of callbacks")]
enum Callbacks {
    Bare(Vec<Callback>),
    Wrapped { callback_list: Vec<Callback> },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Callback {
    log_id: i64,
    handle_code: Option<i64>,
    #[serde(default)]
    handle_msg: Value,
    /// Version 2.2 has this in place of the two above.
    #[serde(default)]
    execute_result: Value,
}

pub(super) fn router(registry: Arc<Registry>) -> Router {
    Router::new()
        .route("/api/{operation}", post(answer))
        .route("/xxl-job-admin/api/{operation}", post(answer))
        .with_state(registry)
}

async fn answer(
    registry: State<Arc<Registry>>,
    operation: Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Json<Value> {
    Json(match perform(&registry, &operation, &headers, body).await {
        Ok(()) => json!({"code": SUCCESS}),
        Err(reason) => {
            tracing::warn!(operation = ?operation.0, ?reason, "refused an executor's call");
            json!({"code": 500, "msg": reason})
        }
    })
}

async fn perform(
    registry: &Arc<Registry>,
    operation: &str,
    headers: &HeaderMap,
    body: Body,
) -> Result<(), String> {
    // Hashes are compared, so that the time taken says nothing about the token.
    let given = headers.get(TOKEN_HEADER).map(Sha256::digest);
    if given != Some(Sha256::digest(&registry.settings.token)) {
        return Err("the access token is wrong: give the executor the bridge's token".into());
    }
    let body =
        to_bytes(body, BODY_BYTES).await.map_err(|error| format!("the body cannot be read: {error}"))?;
    let malformed = |error| format!("the body is malformed: {error}");
    let executor = || {
        let Registration { registry_group, registry_key, registry_value } =
            serde_json::from_slice(&body).map_err(malformed)?;
        if registry_group != "EXECUTOR" {
            return Err("only the registry group EXECUTOR is served".into());
        }
        Executor::new(
            registry.caller.clone(),
            &registry_key,
            &registry_value,
            headers.contains_key(APP_HEADER),
        )
    };
    match operation {
        "registry" => registry.register(executor()?)?,
        "registryRemove" => registry.remove(&executor()?),
        "callback" => {
            let (Callbacks::Bare(list) | Callbacks::Wrapped { callback_list: list }) =
                serde_json::from_slice(&body).map_err(malformed)?;
            let results = list.into_iter().filter_map(Callback::into_result);
            let taken: Vec<_> = results
                .map(|(fence, ending, message)| registry.callbacks.take(fence, ending, message))
                .collect();
            // It is never refused, durable or not: one executor answers a refusal by calling its success a failure.
            _ = tokio::time::timeout(DURABLE_WAIT, join_all(taken)).await;
        }
        _ => return Err("only registry, registryRemove and callback are served".into()),
    }
    Ok(())
}

impl Callback {
    /// The fence, the ending, and what the handler said.
    fn into_result(mut self) -> Option<(u64, Ending, String)> {
        let (code, message) = match self.handle_code {
            Some(code) => (code, self.handle_msg),
            None => (self.execute_result.get("code")?.as_i64()?, self.execute_result["msg"].take()),
        };
        let message = match message {
            Value::Null => String::new(),
            Value::String(text) => text.replace("<br>", "\n"),
            other => other.to_string(),
        };
        let ending = match code {
            SUCCESS => Ending::Succeeded(String::new()),
            _ if message.is_empty() => Ending::Failed(format!("the executor answered with code {code}")),
            _ => Ending::Failed(
                message[..message.floor_char_boundary(sched_core::limits::MESSAGE_BYTES)].into(),
            ),
        };
        Some((self.log_id.try_into().ok()?, ending, message))
    }
}
