//! The console's gate, over plain HTTP. `browser-tests/` drives its pages in a browser.

use reqwest::{RequestBuilder, StatusCode, header};
use sched_client::Worker;
use sched_proto::{
    CreateTokenRequest, Empty, GetJobRequest, GetRunRequest, ListRunsRequest, RevokeTokenRequest,
    TriggerRequest,
};

use crate::harness::{Cluster, until};

const JOB: &str = "jobs: [{name: a, command: 'true', env: {KEY: top-secret}}]";

/// A browser with one cookie, which follows no redirect.
#[derive(Clone)]
struct Browser {
    client: reqwest::Client,
    origin: String,
    cookie: String,
}

struct Page {
    status: StatusCode,
    headers: header::HeaderMap,
    text: String,
}

impl Page {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    fn field(&self, name: &str) -> String {
        self.text
            .split(&format!(r#"name="{name}" value=""#))
            .nth(1)
            .unwrap()
            .split('"')
            .next()
            .unwrap()
            .into()
    }

    fn asks_to_sign_in(&self) -> bool {
        self.status == StatusCode::SEE_OTHER && self.header("location").starts_with("/console/sign-in")
    }
}

/// A busy machine can cost a leader its quorum for a moment. A 503 says that nothing was done.
async fn send(request: RequestBuilder) -> Page {
    let is_answer = |page: &Page| page.status != StatusCode::SERVICE_UNAVAILABLE;
    until("the cluster answers", async || Some(send_once(request.try_clone()?).await).filter(is_answer)).await
}

async fn send_once(request: RequestBuilder) -> Page {
    let response = request.send().await.unwrap();
    Page {
        status: response.status(),
        headers: response.headers().clone(),
        text: response.text().await.unwrap(),
    }
}

impl Browser {
    fn at(cluster: &Cluster, node: u64) -> Browser {
        #[expect(deprecated, reason = "ring is the one provider that the node is built with")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .redirect(reqwest::redirect::Policy::none());
        Browser {
            client: client.build().unwrap(),
            origin: format!("http://{}", cluster.address(node)),
            cookie: String::new(),
        }
    }

    async fn signed_in(cluster: &Cluster, node: u64, token: &str) -> Browser {
        let browser = Browser::at(cluster, node);
        let page = send(browser.post("/console/sign-in").form(&[("token", token)])).await;
        browser.keeping(&page)
    }

    fn keeping(self, page: &Page) -> Browser {
        assert_eq!(page.status, StatusCode::SEE_OTHER, "{}", page.text);
        Browser { cookie: page.header("set-cookie").split(';').next().unwrap().into(), ..self }
    }

    fn request(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.origin)).header(header::COOKIE, &self.cookie)
    }

    async fn get(&self, path: &str) -> Page {
        send(self.request(path)).await
    }

    fn post(&self, path: &str) -> RequestBuilder {
        self.client.post(format!("{}{path}", self.origin)).header(header::COOKIE, &self.cookie)
    }

    /// A form with what one of this browser's own pages would put in it.
    async fn form(&self, path: &str, fields: &[(&str, &str)]) -> RequestBuilder {
        let page = self.get("/console/nodes").await;
        let (token, id) = (page.field("form_token"), page.field("request_id"));
        self.post(path).form(&[&[("form_token", &*token), ("request_id", &*id)], fields].concat())
    }
}

async fn token(cluster: &Cluster, role: &str, namespaces: &[&str]) -> String {
    let namespaces = namespaces.iter().map(|name| name.to_string()).collect();
    let request =
        CreateTokenRequest { name: format!("a-{role}"), role: role.into(), namespaces, ..Default::default() };
    cluster.admin().create_token(request).await.unwrap().token.unwrap()
}

async fn run_count(cluster: &Cluster) -> usize {
    cluster.admin().list_runs(ListRunsRequest::default()).await.unwrap().runs.len()
}

#[tokio::test]
async fn only_a_token_that_may_view_signs_in_and_only_for_as_long_as_it_lasts() {
    let cluster = Cluster::of(1).await;
    let stranger = Browser { cookie: "schedd_pass=guess".into(), ..Browser::at(&cluster, 1) };
    for path in ["/console", "/console/jobs", "/console/nodes", "/console/runs/1/logs", "/console/nothing"] {
        assert!(stranger.get(path).await.asks_to_sign_in(), "{path}");
    }
    for (token, status) in [("", 401), ("sched_wrong", 401), (&cluster.config("worker").token, 403)] {
        let page = send(stranger.post("/console/sign-in").form(&[("token", token)])).await;
        assert_eq!((page.status.as_u16(), page.header("set-cookie")), (status, ""));
    }

    let secret = token(&cluster, "operator", &[]).await;
    for (next, shown) in
        [("/console/jobs?search=a", "/console/jobs?search=a"), ("//example.com/console", "/console")]
    {
        let page = send(stranger.post("/console/sign-in").form(&[("token", &*secret), ("next", next)])).await;
        assert_eq!(page.header("location"), shown);
        assert!(
            page.header("set-cookie").contains("HttpOnly") && !page.header("set-cookie").contains(&secret)
        );
    }
    let (leaving, staying) =
        (Browser::signed_in(&cluster, 1, &secret).await, Browser::signed_in(&cluster, 1, &secret).await);
    assert_eq!(leaving.get("/api/v1/jobs").await.status, StatusCode::UNAUTHORIZED);
    assert!(send(leaving.form("/console/sign-out", &[]).await).await.asks_to_sign_in());
    assert!(leaving.get("/console").await.asks_to_sign_in());
    assert_eq!(staying.get("/console").await.status, StatusCode::OK);
    cluster.admin().revoke_token(RevokeTokenRequest { name: "a-operator".into() }).await.unwrap();
    assert!(staying.get("/console").await.asks_to_sign_in());
}

#[tokio::test]
async fn a_link_works_once_and_its_sign_in_holds_on_every_node_through_a_change_of_leader() {
    let mut cluster = Cluster::of(3).await;
    let link = cluster.admin().create_console_link(Empty {}).await.unwrap().path;
    let browser = Browser::at(&cluster, cluster.follower().await);
    let led_here = send(browser.request(&link).header("sec-fetch-site", "cross-site")).await;
    assert_eq!((led_here.status, led_here.header("set-cookie")), (StatusCode::OK, ""));

    let pages = futures_util::future::join_all((0..5).map(|_| browser.get(&link))).await;
    let (won, lost): (Vec<_>, Vec<_>) = pages.iter().partition(|page| !page.header("set-cookie").is_empty());
    assert_eq!(won.len(), 1);
    assert!(lost.iter().all(|page| page.text.contains("has been used")));
    let cookie = browser.keeping(won[0]).cookie;

    let leader = cluster.settled().await;
    cluster.kill(leader).await;
    let others: Vec<u64> = cluster.ids().into_iter().filter(|id| *id != leader).collect();
    let browsers: Vec<_> =
        others.iter().map(|id| Browser { cookie: cookie.clone(), ..Browser::at(&cluster, *id) }).collect();
    for browser in &browsers {
        assert_eq!(browser.get("/console/jobs").await.status, StatusCode::OK);
    }

    // With no quorum left, a page says so, and the nodes can still be seen.
    cluster.kill(others[0]).await;
    let ask = async || {
        Some(send_once(browsers[1].request("/console")).await).filter(|page| page.status.is_server_error())
    };
    let refused = until("the quorum is missed", ask).await;
    assert!(refused.text.contains(r#"href="/console/nodes""#) && refused.header("refresh") == "3");
    assert!(browsers[1].get("/console/nodes").await.text.contains("unreachable"));
}

#[tokio::test]
async fn another_site_cannot_make_a_signed_in_browser_act() {
    const TRIGGER: &str = "/console/job/trigger?name=a";
    let cluster = Cluster::of(3).await;
    cluster.apply(JOB).await;
    let (node, secret) = (cluster.follower().await, cluster.config("admin").token);
    let (browser, other) = (
        Browser::signed_in(&cluster, node, &secret).await,
        Browser::signed_in(&cluster, node, &secret).await,
    );
    let others_token = other.get("/console").await.field("form_token");
    let forged = [
        browser.post(TRIGGER).form(&[("request_id", "1")]),
        browser.post(TRIGGER).form(&[("request_id", "1"), ("form_token", &others_token)]),
        browser.form(TRIGGER, &[]).await.header("sec-fetch-site", "same-site"),
        browser.form(TRIGGER, &[]).await.header("origin", "http://127.0.0.1:1"),
        browser.form(TRIGGER, &[]).await.header("origin", "null"),
        browser.post("/console/sign-in").form(&[("token", &secret)]).header("origin", "https://example.com"),
    ];
    for (index, request) in forged.into_iter().enumerate() {
        assert_eq!(send(request).await.status, StatusCode::FORBIDDEN, "request {index}");
    }
    assert_eq!(browser.get(TRIGGER).await.status, StatusCode::METHOD_NOT_ALLOWED);
    assert_eq!(run_count(&cluster).await, 0);
    assert!(
        browser.get("/console").await.header("content-security-policy").contains("frame-ancestors 'none'")
    );

    // Its own form acts, and only once if it is sent twice.
    let own = browser.form(TRIGGER, &[]).await.header("origin", &browser.origin);
    for request in [own.try_clone().unwrap(), own] {
        assert_eq!(send(request).await.header("location"), "/console/runs/1");
    }
    assert_eq!(run_count(&cluster).await, 1);
}

#[tokio::test]
async fn a_viewer_changes_nothing_and_sees_no_secret_and_no_other_namespace() {
    let cluster = Cluster::of(1).await;
    cluster.apply(JOB).await;
    cluster.apply("jobs: [{name: elsewhere, namespace: other, handler: a}]").await;
    cluster.admin().trigger_jobs(TriggerRequest { name: "a".into(), ..Default::default() }).await.unwrap();
    let job = async || {
        cluster.admin().get_job(GetJobRequest { name: "a".into(), ..Default::default() }).await.unwrap()
    };
    let (before, viewer) =
        (job().await, Browser::signed_in(&cluster, 1, &token(&cluster, "viewer", &["default"]).await).await);

    let actions = "job/pause?name=a job/resume?name=a job/trigger?name=a job/delete?name=a job/rollback?name=a job/edit \
                   runs/1/cancel runs/1/retry workers/drain?worker=w workers/resume?worker=w alerts/test?channel=c";
    let draft = [("name", "a"), ("version", "1"), ("action", "handler"), ("what", "b")];
    for action in actions.split(' ') {
        let page = send(viewer.form(&format!("/console/{action}"), &draft).await).await;
        assert!(page.status == StatusCode::FORBIDDEN && page.text.contains("may not do this"), "{action}");
    }
    assert!(send(viewer.form("/console/job/preview", &draft).await).await.text.contains("may not do this"));
    for path in ["/console/job/edit?name=a", "/console/audit", "/console/job?namespace=other&name=elsewhere"]
    {
        assert_eq!(viewer.get(path).await.status, StatusCode::FORBIDDEN, "{path}");
    }
    assert_eq!(job().await, before);

    for path in
        ["", "/jobs", "/job?name=a", "/job/versions?name=a", "/runs", "/runs/1", "/workers", "/alerts"]
    {
        let Page { status, text, .. } = viewer.get(&format!("/console{path}")).await;
        assert_eq!(status, StatusCode::OK, "{path}");
        assert!(!text.contains("top-secret") && !text.contains("elsewhere"), "{path}");
        assert_eq!(text.matches(r#"method="post""#).count(), 1, "{path} has a form besides signing out");
    }
}

#[tokio::test]
async fn users_text_stays_text_on_every_page() {
    const TEXT: &str = r#"'"><img src=x onerror=alert(1)>"#;
    let cluster = Cluster::of(1).await;
    let job = serde_json::json!({"name": TEXT, "description": TEXT, "handler": TEXT, "params": {TEXT: TEXT}, "cron": "0 0 1 1 *"});
    let child =
        serde_json::json!({"name": "child", "after": [TEXT], "command": format!("</textarea>{TEXT}")});
    cluster.apply(&serde_json::json!({"jobs": [job, child]}).to_string()).await;
    let worker =
        Worker::new(cluster.config("worker")).name(TEXT).handler(TEXT, async |_| Err::<(), _>(TEXT.into()));
    let worker = tokio::spawn(worker.run_until(std::future::pending()));
    let params = Some(sched_proto::Json::of(&job["params"]));
    let id = cluster
        .admin()
        .trigger_jobs(TriggerRequest { name: TEXT.into(), params, ..Default::default() })
        .await
        .unwrap()
        .runs[0];
    assert_eq!(cluster.admin().get_run(GetRunRequest { id, wait_ms: 60_000 }).await.unwrap().state, "failed");

    let browser = Browser::signed_in(&cluster, 1, &cluster.config("admin").token).await;
    let value = &serde_urlencoded::to_string([("", TEXT)]).unwrap()[1..];
    let paths = "?minutes=5 /jobs /jobs?search=T /jobs?state=T /job?name=T /job?name=child /job?name=xT /job?name=T&at=T \
                 /job/versions?name=T /job/edit?name=T /job/edit?name=child /runs /runs?worker=T&since=T /runs/1 /workers \
                 /audit /sign-in?next=T";
    for path in paths.split(' ') {
        let text = browser.get(&format!("/console{}", path.replace('T', value))).await.text;
        assert!(text.contains("&gt;&lt;img src=x") && !text.contains("<img src=x"), "{path}: {text}");
    }
    worker.abort();
}
