//! The admin API, as a user of its HTTP face meets it.

mod access;
mod jobs;
mod output;
mod runs;
mod surface;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response, StatusCode};
use sched_client::{Attempt, HandlerResult, Worker};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::{Cluster, http, until};

/// Calls one node with one token.
#[derive(Clone)]
pub struct Api {
    client: reqwest::Client,
    address: String,
    token: String,
}

impl Api {
    /// As the founding admin.
    pub fn on(cluster: &Cluster, node: u64) -> Api {
        Api {
            client: http(None),
            address: cluster.address(node).into(),
            token: cluster.config("admin").token,
        }
    }

    /// A cluster of one node with these jobs.
    pub async fn alone(jobs: &str) -> (Cluster, Api) {
        let cluster = Cluster::of(1).await;
        cluster.apply(jobs).await;
        let api = Api::on(&cluster, 1);
        (cluster, api)
    }

    pub fn with_secret(&self, token: &str) -> Api {
        Api { token: token.into(), ..self.clone() }
    }

    /// As a new token.
    pub async fn with_token(&self, request: Value) -> Api {
        Api { token: self.post("/tokens", request).await["token"].as_str().unwrap().into(), ..self.clone() }
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("http://{}/api/v1{path}", self.address)).bearer_auth(&self.token)
    }

    /// Repeats a request under one id while the cluster is between leaders.
    async fn send(&self, request: RequestBuilder, request_id: &str) -> Response {
        let request = request.header("idempotency-key", request_id);
        let is_settled = |response: &Response| ![503, 504].contains(&response.status().as_u16());
        until("the call is answered", async || request.try_clone()?.send().await.ok().filter(is_settled))
            .await
    }

    pub async fn call_as(
        &self,
        request_id: &str,
        method: Method,
        path: &str,
        body: Value,
    ) -> (StatusCode, Value) {
        let request = self.request(method, path);
        let response =
            self.send(if body.is_null() { request } else { request.json(&body) }, request_id).await;
        (response.status(), response.json().await.unwrap())
    }

    pub async fn call(&self, method: Method, path: &str, body: Value) -> (StatusCode, Value) {
        self.call_as(&fresh_id(), method, path, body).await
    }

    pub async fn get(&self, path: &str) -> Value {
        succeeded(self.call(Method::GET, path, Value::Null).await)
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        succeeded(self.call(Method::POST, path, body).await)
    }

    /// Makes a call twice under one id, and gives both replies.
    pub async fn post_twice(&self, path: &str, body: Value) -> [Value; 2] {
        let id = fresh_id();
        let first = succeeded(self.call_as(&id, Method::POST, path, body.clone()).await);
        [first, succeeded(self.call_as(&id, Method::POST, path, body).await)]
    }

    /// The code and the message of a call that must fail.
    pub async fn refusal(&self, method: Method, path: &str, body: Value) -> String {
        let (status, body) = self.call(method, path, body).await;
        assert!(status.is_client_error(), "{path}: {status} {body}");
        format!("{}: {}", text(&body["error"]["code"]), text(&body["error"]["message"]))
    }

    pub async fn stream(&self, path: &str) -> Response {
        self.send(self.request(Method::GET, path), &fresh_id()).await.error_for_status().unwrap()
    }

    pub async fn lines(&self, path: &str) -> Vec<Value> {
        let body = self.stream(path).await.text().await.unwrap();
        body.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Every item of a list, page by page. The path has a query.
    pub async fn all(&self, path: &str, field: &str) -> Vec<Value> {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("{path}&cursor={cursor}")).await;
            items.extend(page[field].as_array().unwrap().iter().cloned());
            let Some(next) = page["next_cursor"].as_str() else { return items };
            cursor = next.into();
        }
    }

    pub async fn trigger(&self, job: &str) -> u64 {
        self.post(&format!("/jobs/{job}/trigger"), Value::Null).await["runs"][0].as_u64().unwrap()
    }

    pub async fn ended(&self, run: u64) -> Value {
        let look = async || Some(self.get(&format!("/runs/{run}?wait_ms=5000")).await);
        until("the run has ended", async || look().await.filter(|run| run["ended_at"].is_string())).await
    }

    pub async fn apply(&self, text: &str) -> Value {
        self.post("/apply", json!({ "text": text })).await
    }
}

fn fresh_id() -> String {
    rand::random::<u128>().to_string()
}

#[track_caller]
fn succeeded((status, body): (StatusCode, Value)) -> Value {
    assert_eq!(status, 200, "{body}");
    body
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// One field of each item.
fn column<'a>(items: impl IntoIterator<Item = &'a Value>, field: &str) -> Value {
    items.into_iter().map(|item| item[field].clone()).collect()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

#[track_caller]
fn assert_says(message: &str, part: &str) {
    assert!(message.contains(part), "{message:?} does not say {part:?}");
}

/// A worker named `helper`. Until `open` is called, `flaky` fails its shard 1 and `gated` does not end.
struct Helper {
    is_open: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Helper {
    fn new(cluster: &Cluster) -> Helper {
        let is_open = Arc::new(AtomicBool::new(false));
        let (for_flaky, for_gated) = (is_open.clone(), is_open.clone());
        let worker = Worker::new(cluster.config("worker"))
            .name("helper")
            .lease(crate::harness::DEADLINE)
            .handler("ok", async |_| Ok(()))
            .handler("flaky", move |attempt| flaky(attempt, for_flaky.clone()))
            .handler("gated", move |attempt| gated(attempt, for_gated.clone()))
            .blocking("flood", flood);
        let task = tokio::spawn(async { worker.run_until(std::future::pending()).await.unwrap() });
        Helper { is_open, _task: AbortOnDropHandle::new(task) }
    }

    fn open(&self) {
        self.is_open.store(true, Ordering::SeqCst);
    }
}

async fn flaky(attempt: Attempt, is_open: Arc<AtomicBool>) -> HandlerResult {
    attempt.log(format!("shard {}, attempt {}", attempt.shard(), attempt.number()));
    if attempt.shard() == 1 && !is_open.load(Ordering::SeqCst) {
        return Err("=the disk is full".into());
    }
    Ok(())
}

async fn gated(attempt: Attempt, is_open: Arc<AtomicBool>) -> HandlerResult {
    attempt.log("before");
    while !is_open.load(Ordering::SeqCst) {
        attempt.until_cancelled(tokio::time::sleep(Duration::from_millis(20))).await?;
    }
    attempt.log("after");
    Ok(())
}

const FLOOD_BYTES: u64 = 1 << 30;

fn flood(attempt: Attempt) -> HandlerResult {
    let mut piece = vec![b'.'; 1 << 16];
    for index in 0..FLOOD_BYTES >> 16 {
        piece[..8].copy_from_slice(format!("{index:8}").as_bytes());
        attempt.write_output(&piece);
    }
    Ok(())
}
