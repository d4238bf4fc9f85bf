//! Signing in, with a token or a one-time link, and signing out.

use axum::extract::{Query, Request, State};
use axum::http::{HeaderMap, Method, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use maud::{Html, html};
use serde::Deserialize;

use super::gate::{self, PASS_COOKIE};
use super::reader::Reader;
use super::visit::{Result, Visit};
use super::{frame, links, parts};
use crate::error::ApiError;
use crate::service::{SIGN_IN_PATH, Service};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Asked {
    token: String,
    link: String,
    /// The page to show afterwards.
    next: String,
}

/// A link that the person opened is spent at once. One that another site led to waits for a click, so that no site
/// can sign a browser in as someone else.
pub async fn show(State(service): State<Service>, Query(asked): Query<Asked>, request: Request) -> Response {
    let reader = Reader::of(request.headers());
    if asked.link.is_empty() || request.method() == Method::HEAD || gate::is_foreign(&request) {
        return page(&reader, &asked, None).into_response();
    }
    let pass = service.sign_in_by_link(&asked.link).await;
    conclude(&service, &reader, asked, pass)
}

pub async fn submit(
    State(service): State<Service>,
    headers: HeaderMap,
    Form(asked): Form<Asked>,
) -> Response {
    let pass = match asked.link.as_str() {
        "" => async { service.authenticate(asked.token.trim()).await?.sign_in().await }.await,
        link => service.sign_in_by_link(link).await,
    };
    conclude(&service, &Reader::of(&headers), asked, pass)
}

fn conclude(
    service: &Service,
    reader: &Reader,
    asked: Asked,
    pass: crate::service::Result<String>,
) -> Response {
    match pass {
        Ok(pass) => with_cookie(service, &pass, links::within_console(&asked.next)),
        Err(error) => {
            let again = Asked { next: asked.next, ..Asked::default() };
            (error.code.http_status(), page(reader, &again, Some(&error))).into_response()
        }
    }
}

pub async fn sign_out(Extension(visit): Extension<Visit>) -> Result<Response> {
    let service = visit.session.service();
    service.sign_out(&visit.pass).await?;
    Ok(with_cookie(service, "", SIGN_IN_PATH))
}

fn with_cookie(service: &Service, pass: &str, next: &str) -> Response {
    let secure = if service.cluster().config().tls { "; Secure" } else { "" };
    let removal = if pass.is_empty() { "; Max-Age=0" } else { "" };
    let cookie =
        format!("{PASS_COOKIE}={pass}; Path={}; HttpOnly; SameSite=Lax{secure}{removal}", links::HOME);
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}

fn page(reader: &Reader, asked: &Asked, error: Option<&ApiError>) -> Html {
    let title = reader.t("Sign in", "登录");
    let body = html! {
        h1 { (title) }
        @if let Some(error) = error { (parts::notice("bad", &error.message)) }
        form.stack method="post" action=(SIGN_IN_PATH) {
            input type="hidden" name="next" value=(asked.next);
            @if asked.link.is_empty() {
                label.field {
                    span { (reader.t("Token", "令牌")) }
                    input.mono type="password" name="token" placeholder="sched_…" required autofocus
                        autocomplete="current-password";
                }
            } @else {
                input type="hidden" name="link" value=(asked.link);
                p { (reader.t("Sign in with the link that brought you here?", "使用此链接登录？")) }
            }
            button.button.primary { (title) }
        }
        p.faint {
            (reader.t("Or run ", "也可以运行 ")) code { "schedctl console" }
            (reader.t(" for a link that signs you in.", " 获取登录链接。"))
        }
    };
    frame::bare(reader, title, body)
}
