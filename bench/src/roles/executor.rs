//! The least that ratch-job needs of a worker: it answers `run` at once, and sends results in batches.

use std::time::Duration;

use anyhow::Result;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::serve::ListenerExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::record::Entry;
use crate::stage::http_client;

/// A batch becomes one entry of its log, and its replication fails on a message over 4 MiB.
const BATCH_RESULTS: usize = 200;
const BATCH_INTERVAL: Duration = Duration::from_millis(100);
const REGISTER_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Task<'a> {
    log_id: u64,
    /// ratch-job puts the instant here.
    log_date_time: i64,
    /// The job's number.
    executor_params: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Callback {
    log_id: u64,
    log_date_tim: i64,
    handle_code: u16,
}

pub async fn serve(port: u16, admins: Vec<String>) -> Result<()> {
    let (results, mut unsent) = mpsc::unbounded_channel();
    let run = async move |body: Bytes| {
        let task: Task = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
        Entry::starting_now(
            task.executor_params.parse().map_err(|_| StatusCode::BAD_REQUEST)?,
            task.log_date_time,
        )
        .note();
        _ = results.send(Callback {
            log_id: task.log_id,
            log_date_tim: task.log_date_time,
            handle_code: 200,
        });
        Ok::<_, StatusCode>(r#"{"code":200}"#)
    };
    let listener =
        tokio::net::TcpListener::bind(("127.0.0.1", port)).await?.tap_io(|tcp| _ = tcp.set_nodelay(true));
    let app = axum::Router::new().route("/run", axum::routing::post(run));
    let admins = Admins { client: http_client()?, addresses: admins };
    let call_back = async {
        let mut batch = Vec::new();
        while unsent.recv_many(&mut batch, BATCH_RESULTS).await > 0 {
            admins.post("callback", &batch).await;
            if std::mem::take(&mut batch).len() < BATCH_RESULTS {
                tokio::time::sleep(BATCH_INTERVAL).await;
            }
        }
    };
    let register = async {
        let url = format!("http://127.0.0.1:{port}");
        let registration = json!({"registryGroup": "EXECUTOR", "registryKey": "bench", "registryValue": url});
        loop {
            admins.post("registry", &registration).await;
            println!("registered");
            tokio::time::sleep(REGISTER_INTERVAL).await;
        }
    };
    tokio::join!(axum::serve(listener, app).into_future(), call_back, register).0?;
    Ok(())
}

struct Admins {
    client: reqwest::Client,
    addresses: Vec<String>,
}

impl Admins {
    /// Tries each node in turn until one accepts, as XXL-JOB's own executor does.
    async fn post(&self, operation: &str, body: &impl Serialize) {
        for address in self.addresses.iter().cycle() {
            let request = self.client.post(format!("{address}/xxl-job-admin/api/{operation}")).json(body);
            let reply = async {
                request.header("XXL-JOB-ACCESS-TOKEN", "default_token").send().await?.json::<Value>().await
            };
            if reply.await.is_ok_and(|reply| reply["code"] == 200) {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
