//! An operation as a gRPC call.

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use futures_util::TryStreamExt;
use sched_proto::{ADMIN_MESSAGE_BYTES, admin_server};
use tonic::Status;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::call::{Admission, Message, Operation, session};
use crate::service::{Service, Stream};

pub fn path(name: &str) -> String {
    format!("/{}/{name}", admin_server::SERVICE_NAME)
}

fn server<Q: Message, R: Message>(limit: usize) -> Grpc<ProstCodec<R, Q>> {
    Grpc::new(ProstCodec::default())
        .max_decoding_message_size(limit)
        .max_encoding_message_size(ADMIN_MESSAGE_BYTES)
}

pub async fn unary<Q: Message, R: Message>(
    service: Service,
    request: Request,
    admission: Admission,
    call: impl Operation<Q, R>,
) -> Response {
    let session = session(&service, request.headers()).await;
    let session = match session.and_then(|session| session.grant().require(admission.need).map(|()| session))
    {
        Ok(session) => session,
        Err(refusal) => return Status::from(refusal).into_http(),
    };
    let answer = service_fn(move |request: tonic::Request<Q>| {
        let reply = call(session.clone(), request.into_inner());
        async move { Ok::<_, Status>(tonic::Response::new(reply.await?)) }
    });
    server(admission.bytes).unary(answer, request).await.map(Body::new)
}

pub async fn streaming<Q: Message, R: Message>(
    service: Service,
    request: Request,
    limit: usize,
    call: impl Operation<Q, Stream<R>>,
) -> Response {
    let session = match session(&service, request.headers()).await {
        Ok(session) => session,
        Err(refusal) => return Status::from(refusal).into_http(),
    };
    let answer = service_fn(move |request: tonic::Request<Q>| {
        let reply = call(session.clone(), request.into_inner());
        async move { Ok::<_, Status>(tonic::Response::new(reply.await?.map_err(Status::from))) }
    });
    server(limit).server_streaming(answer, request).await.map(Body::new)
}

/// Both versions of gRPC reflection, since tools are split between them. Any token may use it.
pub fn reflection(service: &Service) -> Router<Service> {
    const VALID: &str = "the build checked these descriptors";
    let builder = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(sched_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let guard = async |State(service): State<Service>, request: Request, next: Next| match session(
        &service,
        request.headers(),
    )
    .await
    {
        Ok(_) => next.run(request).await,
        Err(refusal) => Status::from(refusal).into_http(),
    };
    Router::new()
        .route_service("/grpc.reflection.v1.ServerReflection/{call}", builder().build_v1().expect(VALID))
        .route_service(
            "/grpc.reflection.v1alpha.ServerReflection/{call}",
            builder().build_v1alpha().expect(VALID),
        )
        .route_layer(middleware::from_fn_with_state(service.clone(), guard))
}
