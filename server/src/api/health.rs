//! The health checks: the only answers that need no token, so they say nothing but yes or no.

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use sched_proto::{admin_server, workers_server};
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, health_reporter};

use crate::cluster::Cluster;
use crate::service::Service;

/// How often gRPC's health service hears whether the node is ready.
const REPORT_EVERY: Duration = Duration::from_millis(250);

pub fn routes(cluster: &Cluster) -> Router<Service> {
    let (reporter, grpc) = health_reporter();
    tokio::spawn(report(cluster.clone(), reporter));
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route_service("/grpc.health.v1.Health/{call}", grpc)
}

fn is_ready(cluster: &Cluster) -> bool {
    cluster.is_ready() && !cluster.stopping().is_cancelled()
}

async fn ready(State(service): State<Service>) -> (StatusCode, &'static str) {
    match is_ready(service.cluster()) {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "not ready; `schedctl cluster status` says why\n"),
    }
}

async fn report(cluster: Cluster, reporter: HealthReporter) {
    let (stopping, mut reported) = (cluster.stopping(), None);
    loop {
        let is_stopping = stopping.is_cancelled();
        let status = if is_ready(&cluster) { ServingStatus::Serving } else { ServingStatus::NotServing };
        if reported.replace(status) != Some(status) {
            for name in ["", admin_server::SERVICE_NAME, workers_server::SERVICE_NAME] {
                reporter.set_service_status(name, status).await;
            }
        }
        if is_stopping {
            return;
        }
        let _ = tokio::time::timeout(REPORT_EVERY, stopping.cancelled()).await;
    }
}
