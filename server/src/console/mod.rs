//! The web console: pages rendered on the server from the service's replies, with no rule of their own about who may
//! do what. Hiding a button from a viewer is a courtesy; the service is what refuses.
//!
//! `gate` stands before every page and is the whole of the console's security. `reader` knows a person's language
//! and zone, `frame` and `parts` are what pages share, and `draw` makes the pictures as SVG. The one script keeps
//! pages fresh by fetching them again, so nothing is rendered in two places.

mod assets;
mod draw;
mod frame;
mod gate;
mod links;
mod pages;
mod parts;
mod reader;
mod sign_in;
mod visit;
mod words;

use axum::Router;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::Redirect;
use axum::routing::{any, get, post};

pub use self::gate::outage_page;
use self::pages::{alerts, audit, editor, job, jobs, nodes, overview, run, runs, workers};
use crate::service::{SIGN_IN_PATH, Service};

pub fn routes(service: &Service) -> Router<Service> {
    let home = || get(async || Redirect::to(links::HOME));
    Router::new()
        .route(links::HOME, get(overview::show))
        .route("/console/jobs", get(jobs::list))
        .route("/console/job", get(job::show))
        .route("/console/job/versions", get(job::versions))
        .route("/console/job/edit", get(editor::show).post(editor::save))
        .route("/console/job/preview", post(editor::preview))
        .route("/console/job/pause", post(job::pause))
        .route("/console/job/resume", post(job::resume))
        .route("/console/job/trigger", post(job::trigger))
        .route("/console/job/delete", post(job::delete))
        .route("/console/job/rollback", post(job::rollback))
        .route("/console/runs", get(runs::list))
        .route("/console/runs/{id}", get(run::show))
        .route("/console/runs/{id}/logs", get(run::logs))
        .route("/console/runs/{id}/cancel", post(run::cancel))
        .route("/console/runs/{id}/retry", post(run::retry))
        .route("/console/workers", get(workers::list))
        .route("/console/workers/drain", post(workers::drain))
        .route("/console/workers/resume", post(workers::resume))
        .route("/console/nodes", get(nodes::list))
        .route("/console/alerts", get(alerts::list))
        .route("/console/alerts/test", post(alerts::test))
        .route("/console/audit", get(audit::list))
        .route("/console/sign-out", post(sign_in::sign_out))
        .route("/console/{*unknown}", any(pages::unknown))
        .route_layer(from_fn_with_state(service.clone(), gate::admit))
        .route(SIGN_IN_PATH, get(sign_in::show).post(sign_in::submit))
        .route("/console/assets/{file}", get(assets::serve))
        .route("/", home())
        .route("/console/", home())
        .route_layer(from_fn(gate::protect))
}
