//! What an operator asks of a cluster with many jobs and a long history, and what asking does to lateness.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use reqwest::header::{COOKIE, SET_COOKIE};
use sched_client::proto::{Empty, ListRunsRequest, Time};
use serde_json::json;

use super::outcome::{Outcome, rounded};
use super::window::Window;
use crate::options::{Options, Workload};
use crate::roles::name_of;
use crate::stage::{self, Stage};
use crate::systems::{Schedd, System};
use crate::tally::Tally;

const LIMIT_MS: f64 = 100.0;
/// The jobs that go on firing every second, to show lateness.
const PROBES: u32 = 10;
/// How far the queries may move the 99th percentile of lateness.
const LATENESS_MOVE_MS: f64 = 10.0;

pub async fn run(options: &Options) -> Result<Outcome> {
    let (jobs, mut stage) = (options.jobs_or(100_000).max(PROBES), Stage::new(options)?);
    let schedd = Schedd::start(&mut stage, &options.shape).await?;
    let (stored, early) = fill(&schedd, &mut stage, jobs, options.runs).await?;
    let pages = Pages::of(&schedd, jobs, early).await?;
    let probes =
        |first: i64| Tally::new(first..first + i64::from(options.seconds.unwrap_or(20)), PROBES, |_, _| true);

    let mut window = Window::open(stage, probes(stage::now_ms() / 1000 + 10)).await;
    window.finish(5).await?;
    let quiet_p99_ms = window.tally.counts().p99_ms;

    let mut window = Window::open(window.stage, probes(stage::now_ms() / 1000 + 2)).await;
    let end_ms = window.tally.seconds().end * 1000;
    let (slowest_ms, ()) = tokio::try_join!(pages.time_until(end_ms), window.finish(5))?;
    let outcome = window.outcome(Workload::Queries, options, jobs).with("quiet_p99_ms", quiet_p99_ms);
    let p99_ms = outcome.counts.p99_ms;
    let outcome = outcome.require_all_ran().require_under(
        "p99 lateness in ms",
        p99_ms,
        quiet_p99_ms + LATENESS_MOVE_MS,
    );
    let outcome =
        slowest_ms.iter().fold(outcome, |outcome, (path, ms)| outcome.require_under(path, *ms, LIMIT_MS));
    Ok(outcome.with("runs_stored", stored).with("slowest_ms", slowest_ms))
}

/// Lets the jobs fire every second until history has the runs, then makes them yearly. Gives the number
/// that ran, and an early instant.
async fn fill(schedd: &Schedd, stage: &mut Stage, jobs: u32, runs: u64) -> Result<(u64, Timestamp)> {
    let define = |yearly: bool| {
        (0..jobs).map(move |job| {
            let cron = if yearly && job >= PROBES { format!("0 {} {} 1 1 ?", job % 60, job / 60 % 24) } else { "* * * * * ?".into() };
            let labels = json!({"team": format!("team-{}", job % 100)});
            json!({"name": name_of(job), "cron": cron, "handler": "mark", "labels": labels, "description": format!("Report for customer {job}")})
        })
    };
    schedd.apply(define(false)).await?;
    let (early, mut stored) = (Timestamp::from_second(stage::now_ms() / 1000 + 1)?, 0);
    while stored < runs {
        let before = stored;
        tokio::time::sleep(Duration::from_secs(10)).await;
        stage.check()?;
        stage.record.read(|_| stored += 1)?;
        ensure!(stored > before, "nothing ran for ten seconds");
        eprintln!("{stored} of {runs} runs");
    }
    schedd.apply(define(true)).await?;
    stage.record.read(|_| stored += 1)?;
    Ok((stored, early))
}

struct Pages {
    client: reqwest::Client,
    url: String,
    token: String,
    cookie: String,
    paths: Vec<String>,
}

impl Pages {
    async fn of(schedd: &Schedd, jobs: u32, early: Timestamp) -> Result<Pages> {
        let (client, url, job) = (stage::http_client()?, schedd.url().await?, name_of(jobs - 1));
        let request =
            ListRunsRequest { job: name_of(0), until: Some(Time::from(early)), ..ListRunsRequest::default() };
        let run = schedd
            .admin
            .list_runs(request)
            .await?
            .runs
            .first()
            .context("history has lost its oldest runs")?
            .id;
        let link = schedd.admin.create_console_link(Empty {}).await?;
        let signed_in = client.get(format!("{url}{}", link.path)).send().await?;
        let cookie = signed_in.headers().get(SET_COOKIE).context("the console set no cookie")?.to_str()?;
        let cookie = cookie.split(';').next().unwrap_or_default().into();
        let api = [
            "jobs?limit=50".into(),
            format!("jobs?search=customer%20{}", jobs - 1),
            "jobs?selector=team%3Dteam-7&limit=50".into(),
            "jobs?state=failing".into(),
            format!("jobs/{job}"),
            format!("jobs/{job}/why?at={early}"),
            "runs".into(),
            format!("runs?job={job}"),
            "runs?state=failed".into(),
            "runs?worker=worker-0".into(),
            format!("runs?until={early}"),
            format!("runs/{run}"),
            "workers".into(),
            "overview".into(),
        ];
        let console = [
            "".into(),
            "/jobs".into(),
            format!("/jobs?search={job}"),
            format!("/job?namespace=default&name={job}"),
            "/runs".into(),
            format!("/runs/{run}"),
            "/workers".into(),
            "/nodes".into(),
            "/alerts".into(),
            "/audit".into(),
        ];
        let paths = api
            .iter()
            .map(|path| format!("/api/v1/{path}"))
            .chain(console.iter().map(|path| format!("/console{path}")))
            .collect();
        Ok(Pages { client, url, token: schedd.config.token.clone(), cookie, paths })
    }

    /// Fetches the pages in turn, one at a time, and gives the longest that each took.
    async fn time_until(&self, end_ms: i64) -> Result<BTreeMap<String, f64>> {
        let mut slowest_ms = BTreeMap::new();
        while stage::now_ms() < end_ms {
            for path in &self.paths {
                let (began, request) = (Instant::now(), self.client.get(format!("{}{path}", self.url)));
                let request = if path.starts_with("/api/") {
                    request.bearer_auth(&self.token)
                } else {
                    request.header(COOKIE, &self.cookie)
                };
                let response = request.send().await?;
                ensure!(response.status().is_success(), "{path} answered {}", response.status());
                response.bytes().await?;
                let slowest: &mut f64 = slowest_ms.entry(path.clone()).or_default();
                *slowest = slowest.max(rounded(began.elapsed().as_secs_f64() * 1000.0));
            }
        }
        Ok(slowest_ms)
    }
}
