//! The `http` action. The attempt travels in headers, and the response's body is its output.

use reqwest::Method;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use sched_core::job::Http;

use super::variables::{Variables, percent_encode};
use super::web::{Web, describe, parse_url};
use crate::attempt::Attempt;
use crate::handler::returning_text;
use crate::protocol::Ending;

/// Servers commonly refuse a header line beyond 8 KiB, so longer params travel only in the body.
const PARAMS_HEADER_BYTES: usize = 4 << 10;

pub(super) async fn call(
    web: &Web,
    attempt: &Attempt,
    call: &Http,
    variables: &Variables<'_>,
) -> Result<Ending, String> {
    let method = Method::from_bytes(call.method.to_string().as_bytes()).map_err(|error| error.to_string())?;
    let mut headers = headers(call, variables)?;
    let sends_params = [Method::POST, Method::PUT, Method::PATCH].contains(&method) && call.body.is_none();
    if sends_params {
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    }
    let mut request =
        web.client(false)?.request(method, parse_url(&variables.resolve_url(&call.url)?)?).headers(headers);
    if let Some(body) = call.body.as_deref().or(sends_params.then(|| attempt.params_json())) {
        request = request.body(body.to_owned());
    }
    let mut response = request.send().await.map_err(describe)?;
    let status = response.status();
    let returned = response.headers().get("sched-return").map(|json| returning_text(json.as_bytes()));
    attempt.log(format!("HTTP {status}"));
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        attempt.write_output(&chunk);
    }
    if status.is_client_error() || status.is_server_error() {
        return Err(format!("HTTP {status}"));
    }
    Ok(returned.unwrap_or(Ending::Succeeded(String::new())))
}

fn headers(call: &Http, variables: &Variables<'_>) -> Result<HeaderMap, String> {
    let mut headers = HeaderMap::new();
    let mut add = |name: &str, value: &str| {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        let (name, value) =
            header.ok_or_else(|| format!("the header {name:?} holds a character that HTTP forbids"))?;
        headers.insert(name, value);
        Ok::<(), String>(())
    };
    for (variable, value) in &variables.context {
        let value = percent_encode(value, |byte| byte.is_ascii_graphic() && byte != b'%');
        match *variable {
            "SCHED_IDEMPOTENCY_KEY" => add("idempotency-key", &value)?,
            "SCHED_PARAMS" if value.len() > PARAMS_HEADER_BYTES => {}
            _ => add(&variable.replace('_', "-"), &value)?,
        }
    }
    for (name, value) in call.headers.iter() {
        add(name, &variables.resolve(value)?)?;
    }
    Ok(headers)
}
