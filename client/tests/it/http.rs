//! The `http` action and `fetch`, against a small web server.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::Redirect;
use axum::routing::{any, get};
use sched_client::proto::{Outcome, Task};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::node::{dead_address, until};
use crate::process::{Rig, job};

const TOOL: &str = "#!/bin/sh\necho fetched\n";

/// The server's address, and how often `/tool` and `/hang` have been asked for.
async fn serve() -> (String, Arc<AtomicUsize>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, hits) = (listener.local_addr().unwrap(), Arc::new(AtomicUsize::new(0)));
    let (tool, hang) = (hits.clone(), hits.clone());
    let elsewhere = format!("http://{}/", dead_address().0);
    let echo = async |uri: Uri, headers: HeaderMap, body: String| {
        ([("sched-return", r#"{"rows":3}"#)], format!("{uri} {headers:?} {body}"))
    };
    let router = Router::new()
        .route("/echo", any(echo))
        .route("/broken", get(async || (StatusCode::BAD_GATEWAY, "upstream")))
        .route("/away", get(async move || Redirect::temporary(&elsewhere)))
        .route("/tool", get(async move || (tool.fetch_add(1, Ordering::Relaxed), TOOL).1))
        .route(
            "/hang",
            get(async move || {
                hang.fetch_add(1, Ordering::Relaxed);
                std::future::pending::<()>().await
            }),
        );
    tokio::spawn(axum::serve(listener, router).into_future());
    (format!("http://{address}"), hits)
}

#[tokio::test]
async fn a_call_carries_its_attempt_as_text_and_can_return_params() {
    let (rig, (base, _)) = (Rig::start().await, serve().await);
    let url = format!("{base}/echo?type=${{env:SCHED_SHARD_PARAM}}");
    let call = json!({"http": {"url": url, "method": "POST", "headers": {"X-Key": "${env:EXPOSED}"}}});
    let task = Task { shard_param: "a&b\r\n图".into(), params: r#"{"a":1}"#.into(), ..job(5, call) };
    let (result, output) = rig.run(task).await;
    assert_eq!(result.returned, r#"{"rows":3}"#, "{result:?}");
    for part in [
        "HTTP 200 OK\n/echo?type=a%26b%0D%0A%E5%9B%BE ",
        r#""sched-shard-param": "a&b%0D%0A%E5%9B%BE""#,
        r#""sched-fence": "5""#,
        r#""idempotency-key": ""#,
        r#""x-key": "open""#,
        r#"} {"a":1}"#,
    ] {
        assert!(output.contains(part), "{part} is not in {output}");
    }
}

#[tokio::test]
async fn a_call_fails_with_a_reason_that_leaves_out_its_url() {
    let (rig, (base, _), (dead, _socket)) = (Rig::start().await, serve().await, dead_address());
    let cases = [
        (format!("{base}/broken"), "HTTP 502"),
        (format!("{base}/absent"), "HTTP 404"),
        (format!("{base}/away"), "another origin"),
        (format!("http://{dead}/"), "refused"),
    ];
    for (fence, (url, reason)) in (1..).zip(cases) {
        let (result, _) = rig.run(job(fence, json!({"http": {"url": url + "?key=hush"}}))).await;
        assert!(result.message.contains(reason) && !result.message.contains("hush"), "{result:?}");
    }
}

#[tokio::test]
async fn a_call_honours_cancel() {
    let (rig, (base, hits)) = (Rig::start().await, serve().await);
    rig.node.give(job(1, json!({"http": {"url": format!("{base}/hang")}}))).await;
    until("the call", || (hits.load(Ordering::Relaxed) == 1).then_some(())).await;
    rig.node.cancel(1).await;
    assert_eq!(rig.node.result(1).await.outcome(), Outcome::Cancelled);
}

#[tokio::test]
async fn a_file_is_fetched_once_and_verified() {
    let (rig, (base, hits)) = (Rig::start().await, serve().await);
    let fetching = |fence, content: &str| {
        let fetch = json!({"url": format!("{base}/tool"), "sha256": hex::encode(Sha256::digest(content))});
        job(fence, json!({"command": "\"$SCHED_FETCHED\"", "fetch": fetch}))
    };
    rig.node.give(fetching(1, TOOL)).await;
    assert_eq!(rig.run(fetching(2, TOOL)).await.1, "fetched\n");
    assert_eq!((rig.node.result(1).await.outcome(), hits.load(Ordering::Relaxed)), (Outcome::Succeeded, 1));
    let (result, output) = rig.run(fetching(3, "another file")).await;
    assert!(result.message.contains("its SHA-256 is") && output.is_empty(), "{result:?}");
}
