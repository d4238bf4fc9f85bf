//! Turns each line of the table of operations into a gRPC route, HTTP routes and their part of the OpenAPI document.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header;
use axum::routing::{get, on, post};
use bytes::Bytes;

use super::call::{Admission, Message, Operation, Verb};
use super::http::Streamed;
use super::openapi::{Content, Document};
use super::{grpc, http};
use crate::service::{Result, Service, Session, Stream};

const PREFIX: &str = "/api/v1";

#[derive(Default)]
pub struct Table {
    router: Router<Service>,
    document: Document,
}

type Routes<'a> = &'a [(Verb, &'a str)];

impl Table {
    pub fn unary<Q: Message, R: Message>(
        self,
        name: &str,
        call: impl Operation<Q, R>,
        routes: Routes,
    ) -> Table {
        self.sized(name, call, routes, Admission::USUAL)
    }

    /// An operation whose request may be as large as a job file.
    pub fn large<Q: Message, R: Message>(
        self,
        name: &str,
        call: impl Operation<Q, R>,
        routes: Routes,
    ) -> Table {
        self.sized(name, call, routes, Admission::JOB_FILE)
    }

    fn sized<Q: Message, R: Message>(
        mut self,
        name: &str,
        call: impl Operation<Q, R>,
        routes: Routes,
        admission: Admission,
    ) -> Table {
        let serve = move |State(service), request| grpc::unary(service, request, admission, call);
        self.router = self.router.route(&grpc::path(name), post(serve));
        for (verb, path) in routes {
            let serve = move |session, request| http::unary(session, request, admission, call);
            self.router = self.router.route(&format!("{PREFIX}{path}"), on(verb.filter(), serve));
            let content = Content::of::<R>(&mut self.document, "application/json");
            self.document.add::<Q>(name, *verb, &format!("{PREFIX}{path}"), content);
        }
        self
    }

    pub fn streaming<Q: Message, R: Message + Streamed>(
        mut self,
        name: &str,
        call: impl Operation<Q, Stream<R>>,
        routes: Routes,
    ) -> Table {
        let serve =
            move |State(service), request| grpc::streaming(service, request, Admission::USUAL.bytes, call);
        self.router = self.router.route(&grpc::path(name), post(serve));
        for (verb, path) in routes {
            let serve =
                move |session, request| http::streaming(session, request, Admission::USUAL.bytes, call);
            self.router = self.router.route(&format!("{PREFIX}{path}"), on(verb.filter(), serve));
            let content = R::content(&mut self.document);
            self.document.add::<Q>(name, *verb, &format!("{PREFIX}{path}"), content);
        }
        self
    }

    /// A file, which only HTTP offers.
    pub fn download<Q: Message>(
        mut self,
        name: &str,
        call: impl Operation<Q, Stream<Bytes>>,
        path: &str,
        content_type: &'static str,
    ) -> Table {
        let serve = move |session, request: Request| async move {
            let bytes = call(session, http::read(request, Admission::USUAL.bytes).await?).await?;
            Result::Ok(http::respond(content_type, axum::body::Body::from_stream(bytes)))
        };
        self.router = self.router.route(&format!("{PREFIX}{path}"), get(serve));
        self.document.add::<Q>(name, Verb::Get, &format!("{PREFIX}{path}"), Content::opaque(content_type));
        self
    }

    pub fn into_router(self) -> Router<Service> {
        let document = Bytes::from(format!("{:#}\n", self.document.finish()));
        let serve = async move |_: Session| ([(header::CONTENT_TYPE, "application/json")], document);
        self.router.route(&format!("{PREFIX}/openapi.json"), get(serve))
    }
}
