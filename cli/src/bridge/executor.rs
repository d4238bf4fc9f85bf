//! The calls that the bridge makes to one executor.

use std::time::Duration;

use anyhow::Result;
use reqwest::header::{HeaderMap, HeaderValue};
use reqwest::{Client, Url};
use serde::Deserialize;
use serde_json::{Value, json};

pub(super) const TOKEN_HEADER: &str = "xxl-job-access-token";
/// Only executors of version 3.5 send it.
pub(super) const APP_HEADER: &str = "xxl-job-appname";
pub(super) const SUCCESS: i64 = 200;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A reply with a log holds all of it that is new.
const REPLY_BYTES: usize = 16 << 20;

pub(super) struct Executor {
    pub app: String,
    /// Its base URL, without a closing slash.
    pub address: String,
    /// What its version calls the operation that starts a run.
    run: &'static str,
    caller: Client,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    /// The call certainly did not arrive.
    #[error("it cannot be reached: {0}")]
    Unreachable(String),
    #[error("it refused: {0}")]
    Refused(String),
    /// The call may or may not have arrived.
    #[error("it gave no answer: {0}")]
    Unanswered(String),
}

#[derive(Deserialize)]
struct Reply {
    code: i64,
    #[serde(default)]
    msg: Value,
    /// Named `data` from version 3.3. Some executors send both.
    content: Option<Value>,
    data: Option<Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LogPage {
    to_line_num: i64,
    log_content: String,
}

/// The client for all executors. Each call has a connection of its own, because a failure on a kept one would leave
/// open whether the call arrived.
pub(super) fn caller(token: &str) -> Result<Client> {
    #[allow(
        deprecated,
        reason = "ring has no post-quantum exchange, but is the provider that tonic is built with"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut headers = HeaderMap::new();
    headers.insert(TOKEN_HEADER, HeaderValue::from_str(token)?);
    let builder = Client::builder().default_headers(headers).pool_max_idle_per_host(0).no_proxy();
    Ok(builder
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .timeout(CALL_TIMEOUT)
        .build()?)
}

impl Executor {
    pub fn new(caller: Client, app: &str, address: &str, names_its_app: bool) -> Result<Executor, String> {
        let (app, address) = (app.trim(), address.trim().trim_end_matches('/'));
        sched_core::job::check_name("registryKey", app).map_err(|error| error.to_string())?;
        let is_base = |url: Url| {
            let bare = url.query().is_none() && url.fragment().is_none() && url.password().is_none();
            bare && ["http", "https"].contains(&url.scheme())
        };
        if address.len() > 255
            || address.contains(char::is_control)
            || !Url::parse(address).is_ok_and(is_base)
        {
            return Err("registryValue must be an http or https URL of up to 255 bytes, with no query".into());
        }
        let run = if names_its_app { "trigger" } else { "run" };
        Ok(Executor { app: app.into(), address: address.into(), run, caller })
    }

    pub async fn beat(&self) -> Result<(), CallError> {
        self.call("beat", &json!({})).await.map(drop)
    }

    pub async fn run(&self, request: &Value) -> Result<(), CallError> {
        self.call(self.run, request).await.map(drop)
    }

    pub async fn kill(&self, job_id: i32) -> Result<(), CallError> {
        self.call("kill", &json!({"jobId": job_id})).await.map(drop)
    }

    /// Whether it has a run of this job, started or queued. None if it does not say.
    pub async fn is_busy(&self, job_id: i32) -> Option<bool> {
        match self.call("idleBeat", &json!({"jobId": job_id})).await {
            Ok(_) => Some(false),
            Err(CallError::Refused(_)) => Some(true),
            Err(_) => None,
        }
    }

    /// A run's log from line `from`, counted from 1, and the number of its last line. None if nothing is new.
    pub async fn log(&self, log_id: u64, log_time: i64, from: i64) -> Option<(String, i64)> {
        let request =
            json!({"logId": log_id, "logDateTim": log_time, "logDateTime": log_time, "fromLineNum": from});
        let LogPage { to_line_num: to, log_content: text } =
            serde_json::from_value(self.call("log", &request).await.ok()?).ok()?;
        let text = text.replace("<br>", "\n");
        // Past the end, or with no file yet, some executors still claim one line, with nothing or an apology in it.
        (to > from || to == from && text.contains('\n')).then_some((text, to))
    }

    async fn call(&self, operation: &str, body: &Value) -> Result<Value, CallError> {
        let failed = |error: reqwest::Error| {
            let kind = if error.is_connect() { CallError::Unreachable } else { CallError::Unanswered };
            kind(anyhow::Error::from(error).root_cause().to_string())
        };
        let request = self.caller.post(format!("{}/{operation}", self.address)).header(APP_HEADER, &self.app);
        let mut response = request.json(body).send().await.map_err(failed)?;
        if response.status().is_client_error() {
            return Err(CallError::Refused(format!("HTTP {}", response.status())));
        }
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > REPLY_BYTES {
                return Err(CallError::Unanswered(format!("its reply is over {} MiB", REPLY_BYTES >> 20)));
            }
        }
        let reply: Reply =
            serde_json::from_slice(&bytes).map_err(|error| CallError::Unanswered(error.to_string()))?;
        match reply.code {
            SUCCESS => Ok(reply.data.or(reply.content).unwrap_or_default()),
            code => Err(CallError::Refused(
                reply.msg.as_str().map_or_else(|| format!("code {code}"), String::from),
            )),
        }
    }
}
