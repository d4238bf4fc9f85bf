//! What every request to the console passes through.
//!
//! Another site cannot make a signed-in browser act, for two separate reasons. Browsers say where a request comes
//! from, and only the console's own pages may post. And every form carries a token that derives from the cookie,
//! which no other site can read. `SameSite` alone would not do, since it counts another port of this host as the
//! same site.

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use sha2::{Digest, Sha256};

use super::reader::{Reader, cookie};
use super::visit::{Envelope, Failure, Visit};
use super::{frame, links};
use crate::error::{ApiError, Code};
use crate::service::{SIGN_IN_PATH, Service};

pub const PASS_COOKIE: &str = "schedd_pass";
/// Room for the largest definition with every byte percent-encoded.
const FORM_BYTES: usize = 1 << 20;

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Refuses posts from other sites, and limits what a browser may do with any answer.
pub async fn protect(request: Request, next: Next) -> Response {
    let is_read = request.method().is_safe();
    let response = if is_read || !is_foreign(&request) {
        next.run(request).await
    } else {
        let error = ApiError::forbidden("this form was sent from another site, so nothing was done");
        frame::bare_refusal(&Reader::of(request.headers()), &error)
    };
    finish(response, is_read)
}

/// For a request to the console, what shows its reader that the request could not be brought to a leader.
pub fn outage_page(request: &Request) -> Option<impl FnOnce(&ApiError) -> Response + use<>> {
    let path = request.uri().path();
    let reader = (path == "/" || path.starts_with(links::HOME)).then(|| Reader::of(request.headers()))?;
    let is_read = request.method().is_safe();
    Some(move |error: &ApiError| finish(frame::bare_refusal(&reader, error), is_read))
}

fn finish(mut response: Response, is_read: bool) -> Response {
    // A page that the cluster could not give just then asks for itself again.
    if is_read && response.status().is_server_error() {
        response.headers_mut().insert(header::REFRESH, HeaderValue::from_static("3"));
    }
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Whether the browser says that a page of another origin made the request.
pub fn is_foreign(request: &Request) -> bool {
    let headers = request.headers();
    let host = text(headers, "host").or(request.uri().authority().map(|authority| authority.as_str()));
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, own)| Some(own) != host),
        (None, None) => false,
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Lets only signed-in browsers through, and shows a page's failure.
pub async fn admit(State(service): State<Service>, request: Request, next: Next) -> Response {
    let reader = Reader::of(request.headers());
    let pass = cookie(request.headers(), PASS_COOKIE).unwrap_or_default().to_owned();
    let asked = request.uri().path_and_query().filter(|_| request.method().is_safe());
    let address = links::within_console(asked.map_or("", |asked| asked.as_str())).to_owned();
    let session = match service.browser_session(&pass).await {
        Ok(Some(session)) => session,
        Ok(None) => return Redirect::to(&links::with(SIGN_IN_PATH, &[("next", &address)])).into_response(),
        Err(error) => return frame::bare_refusal(&reader, &error),
    };
    let form_token = hex::encode(Sha256::new().chain_update("form ").chain_update(&pass).finalize());
    let mut visit = Visit { session, reader, pass, form_token, address };
    let is_action = !request.method().is_safe();
    let request = if is_action { open_envelope(&mut visit, request).await } else { Ok(request) };
    let mut response = match request {
        Ok(mut request) => {
            request.extensions_mut().insert(visit.clone());
            next.run(request).await
        }
        Err(error) => Failure(error).into_response(),
    };
    match response.extensions_mut().remove() {
        Some(Failure(error)) => frame::refusal(&visit, &error, is_action),
        None => response,
    }
}

async fn open_envelope(visit: &mut Visit, request: Request) -> Result<Request, ApiError> {
    let (parts, body) = request.into_parts();
    let too_large = |_| ApiError::new(Code::Limit, "the form broke off, or is over the limit of 1 MiB");
    let body = to_bytes(body, FORM_BYTES).await.map_err(too_large)?;
    let envelope: Envelope = serde_urlencoded::from_bytes(&body).unwrap_or_default();
    // Hashes are compared, so that the time taken says nothing of the token.
    if Sha256::digest(&envelope.form_token) != Sha256::digest(&visit.form_token) {
        return Err(ApiError::forbidden(
            "this form is not from this sign-in, so nothing was done; load its page again",
        ));
    }
    visit.address = links::within_console(&envelope.back).into();
    visit.session = visit.session.clone().with_request_id(&envelope.request_id)?;
    Ok(Request::from_parts(parts, Body::from(body)))
}
