//! A notice as the HTTP request that each kind of receiver wants, and what its answer means.

use anyhow::{Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::StatusCode;
use sched_core::time::WallTime;
use serde_json::{Value, json};
use sha2::Sha256;

use super::notice::{Notice, quote};

#[derive(Debug, Default)]
pub struct Post {
    pub query: Vec<(&'static str, String)>,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
    /// Robots answer 200 even to what they refuse. These fields of their answer have a code, 0 for success, and its text.
    verdict: Option<[&'static str; 2]>,
}

impl Post {
    /// The signature covers the time, so that a receiver can refuse a replay.
    pub fn webhook(notice: &Notice, secret: Option<&str>, now: WallTime) -> Post {
        let mut body = json!(notice);
        body["text"] = notice.text(str::to_owned).into();
        let (body, seconds) = (body.to_string(), now.0 / 1000);
        let signed = |secret| {
            let signature = hex::encode(sign(secret, &format!("{seconds}.{body}")));
            vec![("sched-timestamp", seconds.to_string()), ("sched-signature", format!("sha256={signature}"))]
        };
        Post { headers: secret.map(signed).unwrap_or_default(), body, ..Post::default() }
    }

    pub fn slack(notice: &Notice) -> Post {
        let text = notice.text(|text| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"));
        Post { body: json!({"text": text, "mrkdwn": false}).to_string(), ..Post::default() }
    }

    pub fn wecom(notice: &Notice) -> Post {
        let body = json!({"msgtype": "text", "text": {"content": notice.text(without_tags)}}).to_string();
        Post { body, verdict: Some(["errcode", "errmsg"]), ..Post::default() }
    }

    /// WeCom's message, signed in the query.
    pub fn dingtalk(notice: &Notice, secret: Option<&str>, now: WallTime) -> Post {
        let signed = |secret| {
            let signature = STANDARD.encode(sign(secret, &format!("{}\n{secret}", now.0)));
            vec![("timestamp", now.0.to_string()), ("sign", signature)]
        };
        Post { query: secret.map(signed).unwrap_or_default(), ..Post::wecom(notice) }
    }

    /// Unlike DingTalk, Feishu counts in seconds, and takes the time and the secret as the key of an empty message.
    pub fn feishu(notice: &Notice, secret: Option<&str>, now: WallTime) -> Post {
        let mut body = json!({"msg_type": "text", "content": {"text": notice.text(without_tags)}});
        if let Some(secret) = secret {
            let seconds = now.0 / 1000;
            body["timestamp"] = seconds.to_string().into();
            body["sign"] = STANDARD.encode(sign(&format!("{seconds}\n{secret}"), "")).into();
        }
        Post { body: body.to_string(), verdict: Some(["code", "msg"]), ..Post::default() }
    }

    /// Whether the receiver took the message. Viewers see the error, so it never repeats a page that some server sent.
    pub fn check(&self, status: StatusCode, answer: &[u8]) -> Result<()> {
        let answer: Value = serde_json::from_slice(answer).unwrap_or_default();
        let verdict =
            self.verdict.and_then(|[code, text]| Some((answer[code].as_i64()?, answer[text].as_str())));
        if let Some((code, text)) = verdict.filter(|(code, _)| *code != 0) {
            bail!("the robot refused it with code {code}: {}", quote(text.unwrap_or_default()));
        }
        ensure!(status.is_success(), "the receiver answered {status}");
        ensure!(
            verdict.is_some() == self.verdict.is_some(),
            "the answer is not a robot's; check the channel's `url`"
        );
        Ok(())
    }
}

/// Robots read `<@name>` and `<at>` as mentions, and have no escape for them.
fn without_tags(text: &str) -> String {
    text.replace('<', "‹")
}

fn sign(key: &str, message: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().to_vec()
}
