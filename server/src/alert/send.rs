//! Delivering one notice to one channel, within a time limit.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use lettre::message::header::ContentType;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use reqwest::{Client, header, redirect};
use sched_core::job::{Channel, Email, Hook, Target};

use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

use super::notice::{Notice, quote};
use super::post::Post;
use super::reach::Reach;
use crate::cluster::Cluster;

const PATIENCE: Duration = Duration::from_secs(10);
/// Of an answer. The rest is not read.
const ANSWER_BYTES: usize = 16 << 10;

/// The error is fit for viewers: it has no URL, where chat services keep their token.
pub async fn send(cluster: &Cluster, channel: &Channel, notice: &Notice) -> Result<(), String> {
    let (reach, now) = (Reach { loopback: cluster.config().alerts_to_loopback }, cluster.now().wall);
    let deliver = async {
        match channel.target().context("the channel has no destination")? {
            Target::Email(email) => mail(reach, email, notice).await,
            Target::Webhook(hook) => {
                post(reach, hook, Post::webhook(notice, hook.secret.as_deref(), now)).await
            }
            Target::Slack(hook) => post(reach, hook, Post::slack(notice)).await,
            Target::DingTalk(hook) => {
                post(reach, hook, Post::dingtalk(notice, hook.secret.as_deref(), now)).await
            }
            Target::WeCom(hook) => post(reach, hook, Post::wecom(notice)).await,
            Target::Feishu(hook) => {
                post(reach, hook, Post::feishu(notice, hook.secret.as_deref(), now)).await
            }
        }
    };
    let late = |_| Err(anyhow!("the receiver did not answer within {} s", PATIENCE.as_secs()));
    tokio::time::timeout(PATIENCE, deliver)
        .await
        .unwrap_or_else(late)
        .map_err(|error| quote(&format!("{error:#}")))
}

async fn post(reach: Reach, hook: &Hook, post: Post) -> Result<()> {
    reach.check_url(&hook.url).await?;
    let own: Vec<_> =
        hook.headers.iter().chain(post.headers.iter().map(|(name, value)| (*name, &**value))).collect();
    let mut request = client(reach).await?.post(&hook.url).query(&post.query).body(post.body.clone());
    if !own.iter().any(|(name, _)| name.eq_ignore_ascii_case(header::CONTENT_TYPE.as_str())) {
        request = request.header(header::CONTENT_TYPE, "application/json; charset=utf-8");
    }
    let request = own.into_iter().fold(request, |request, (name, value)| request.header(name, value));
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let mut answer = Vec::new();
    while answer.len() < ANSWER_BYTES
        && let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)?
    {
        answer.extend_from_slice(&chunk);
    }
    post.check(response.status(), &answer)
}

async fn client(reach: Reach) -> Result<&'static Client> {
    // A process is one node, whose reach never changes.
    static CLIENT: OnceCell<Client> = OnceCell::const_new();
    // A redirect would turn the post into a GET, and carry the channel's headers elsewhere.
    let build = move || {
        #[allow(deprecated, reason = "ring is the one provider that the node is built with")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        Client::builder()
            .redirect(redirect::Policy::none())
            .dns_resolver(reach)
            .pool_max_idle_per_host(0)
            .user_agent("schedd")
            .build()
    };
    CLIENT.get_or_try_init(async || Ok(spawn_blocking(build).await??)).await
}

async fn mail(reach: Reach, email: &Email, notice: &Notice) -> Result<()> {
    reach.check_url(&email.smtp).await?;
    let mailbox =
        |address: &str| address.parse().with_context(|| format!("{address:?} is not a mail address"));
    let mut message = Message::builder().from(mailbox(&email.from)?).subject(notice.title()).message_id(None);
    for address in &email.to {
        message = message.to(mailbox(address)?);
    }
    let message = message.header(ContentType::TEXT_PLAIN).body(notice.text(str::to_owned))?;
    // Setting up TLS reads the system's certificates from disk.
    let url = email.smtp.clone();
    let mut transport =
        spawn_blocking(move || AsyncSmtpTransport::<Tokio1Executor>::from_url(&url)).await??;
    if let Some(credentials) = email.username.clone().zip(email.password.clone()) {
        transport = transport.credentials(credentials.into());
    }
    // lettre's errors already quote their causes.
    transport.build::<Tokio1Executor>().send(message).await.map(drop).map_err(|error| anyhow!("{error}"))
}
