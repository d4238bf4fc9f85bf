//! What a page is given about the signed-in browser that asks for it, and what it gives back.

use std::ops::Deref;

use axum::Extension;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Html, html};
use serde::Deserialize;

use super::reader::Reader;
use crate::auth::Need;
use crate::error::ApiError;
use crate::service::Session;

#[derive(Clone)]
pub struct Visit {
    pub session: Session,
    pub reader: Reader,
    /// The secret in the browser's cookie.
    pub pass: String,
    /// What this browser's forms must send back.
    pub form_token: String,
    /// The page being read, with its query. For an action, the page whose form was sent.
    pub address: String,
}

/// The fields that every form of a signed-in browser has.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Envelope {
    pub form_token: String,
    pub request_id: String,
    pub back: String,
}

impl Deref for Visit {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl Visit {
    pub fn may_operate(&self) -> bool {
        self.session.grant().may(Need::Operate)
    }

    /// The fields of an `Envelope`. The request id makes a double click, or a form sent again, act once.
    pub fn envelope(&self) -> Html {
        html! {
            input type="hidden" name="form_token" value=(self.form_token);
            input type="hidden" name="request_id" value=(hex::encode(rand::random::<[u8; 16]>()));
            input type="hidden" name="back" value=(self.address);
        }
    }

    /// Ends an action by showing the page that it came from.
    pub fn back(&self) -> Result<Redirect> {
        Ok(Redirect::to(&self.address))
    }
}

/// A refusal on its way out to the gate, which shows it as a page.
#[derive(Clone)]
pub struct Failure(pub ApiError);

pub type Result<T> = std::result::Result<T, Failure>;

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Failure {
        Failure(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0.code.http_status(), Extension(self)).into_response()
    }
}
