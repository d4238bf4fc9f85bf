//! The admin client against nodes that give scripted answers to any call.

use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use parking_lot::Mutex;
use sched_client::proto::{Empty, JobTarget};
use sched_client::{Admin, AdminError, Declare, JobSpec, Worker};
use tonic::{Code, Status};

use crate::node::{config, dead_address, redirect, until};

/// Each call's request id and body.
type Calls = Arc<Mutex<Vec<(String, String)>>>;

/// A node that gives these answers in turn, the last for ever. `Ok` stands for an empty reply.
async fn node(answers: Vec<Status>, calls: &Calls) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, calls, answers) =
        (listener.local_addr().unwrap(), calls.clone(), Arc::new(Mutex::new(answers)));
    let answer = async move |headers: HeaderMap, body: axum::body::Bytes| {
        let Some(key) = headers.get("idempotency-key") else { return Status::unavailable("").into_http() };
        calls.lock().push((key.to_str().unwrap().into(), String::from_utf8_lossy(&body).into()));
        let mut answers = answers.lock();
        let status = if answers.len() > 1 { answers.remove(0) } else { answers[0].clone() };
        if status.code() != Code::Ok {
            return status.into_http();
        }
        let mut grpc = tonic::server::Grpc::new(tonic_prost::ProstCodec::<Empty, Empty>::default());
        let reply = tower::service_fn(async |_: tonic::Request<Empty>| {
            Ok::<_, Status>(tonic::Response::new(Empty {}))
        });
        let request = axum::http::Request::new(axum::body::Body::from(vec![0; 5]));
        futures_util::FutureExt::now_or_never(grpc.unary(reply, request)).unwrap()
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    address.to_string()
}

fn coded(code: &str) -> Status {
    let mut status = Status::unavailable(format!("the node says {code}"));
    status.metadata_mut().insert("sched-code", code.parse().unwrap());
    status
}

fn admin(addresses: &[&str], patience: Duration) -> Admin {
    Admin::new(&config(addresses)).unwrap().with_patience(patience)
}

#[tokio::test]
async fn a_call_finds_the_leader_and_retries_under_one_request_id() {
    let (calls, (dead, _socket)) = (Calls::default(), dead_address());
    let leader = node(vec![coded("outcome_unknown"), coded("no_leader"), Status::ok("")], &calls).await;
    let follower = node(vec![redirect(&leader)], &calls).await;
    let admin = admin(&[&dead, &follower, &leader], Duration::from_secs(60));
    admin.pause_jobs(JobTarget::default()).await.unwrap();
    let tries = std::mem::take(&mut *calls.lock());
    assert!(tries.len() >= 4 && tries.iter().all(|(id, _)| *id == tries[0].0), "{tries:?}");
    admin.pause_jobs(JobTarget::default()).await.unwrap();
    assert!(matches!(&calls.lock()[..], [(id, _)] if *id != tries[0].0), "the next call goes straight there");
}

#[tokio::test]
async fn failures_say_whether_anything_may_have_changed() {
    let (calls, (dead, _socket), short) = (Calls::default(), dead_address(), Duration::from_millis(200));
    let pause =
        async |address: &str| admin(&[address], short).pause_jobs(JobTarget::default()).await.unwrap_err();
    assert!(matches!(pause(&dead).await, AdminError::NoCluster(text) if text.contains(&dead)));
    assert_eq!(pause(&node(vec![coded("no_quorum")], &calls).await).await.code(), "no_quorum");
    let unsure = node(vec![coded("outcome_unknown"), coded("no_quorum")], &calls).await;
    assert_eq!(pause(&unsure).await.code(), "outcome_unknown");
    let broken = node(vec![Status::unknown("reset")], &calls).await;
    assert_eq!(pause(&broken).await.code(), "outcome_unknown");
    assert_eq!(admin(&[&broken], short).get_cluster(Empty {}).await.unwrap_err().code(), "no_cluster");
    calls.lock().clear();
    let error = pause(&node(vec![coded("not_found")], &calls).await).await;
    assert_eq!(
        (error.code(), &*error.to_string(), calls.lock().len()),
        ("not_found", "the node says not_found", 1)
    );
}

#[tokio::test]
async fn a_worker_declares_its_jobs_in_its_own_app_once_the_cluster_answers() {
    let calls = Calls::default();
    let address = node(vec![coded("no_leader"), Status::ok(""), coded("forbidden")], &calls).await;
    let worker = Worker::new(config(&[&address])).app("files").handler("h", |_| async { Ok(()) });
    let worker = worker.declare(Declare::IfAbsent, JobSpec::new("kept").handler("h"));
    let worker = worker.declare(Declare::Overwrite, JobSpec::new("replaced").handler("h"));
    let error = worker.run_until(std::future::pending()).await.unwrap_err();
    assert!(error.to_string().contains("forbidden"), "{error}");
    let bodies = until("three calls", || Some(calls.lock().clone()).filter(|calls| calls.len() == 3)).await;
    assert!(bodies[1].1.contains(r#""name":"kept","namespace":"default","app":"files""#), "{bodies:?}");
    assert!(bodies[2].1.contains("replaced"));
}
