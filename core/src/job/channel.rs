//! Named destinations for alerts, shared by the jobs of a namespace.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{JobError, ensure, quoted};
use super::redact::{self, HIDDEN};
use super::spec::default_name;
use super::text_map::TextMap;
use super::validate::{check_headers, check_name, check_shown, check_size, check_url};

/// Where alerts go. It has exactly one of the six destinations.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a channel: a map with `name` and a destination")]
pub struct Channel {
    /// Unique in the namespace.
    pub name: Arc<str>,
    #[serde(default = "default_name")]
    pub namespace: Arc<str>,
    /// Whether it hears of the namespace's jobs that name no channel.
    #[serde(default)]
    pub default: bool,
    /// Posts JSON to any address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhook: Option<Hook>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<Email>,
    /// A Slack incoming webhook.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slack: Option<Hook>,
    /// A DingTalk robot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dingtalk: Option<Hook>,
    /// A WeCom robot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wecom: Option<Hook>,
    /// A Feishu or Lark bot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub feishu: Option<Hook>,
}

/// An address to post to. Viewers see none of it, since chat services put their token in the URL.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as `{url: https://example.com/alerts}`")]
pub struct Hook {
    pub url: String,
    /// Signs each message, for `webhook`, `dingtalk` and `feishu`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    #[serde(default, skip_serializing_if = "TextMap::is_empty")]
    pub headers: TextMap,
}

/// Mail through an SMTP server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map with `smtp`, `from` and `to`")]
pub struct Email {
    /// `smtps://HOST` for TLS, `smtp://HOST:587?tls=required` for STARTTLS, or `smtp://HOST` for neither.
    pub smtp: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub username: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
    pub from: String,
    pub to: Vec<String>,
}

/// A channel's destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target<'a> {
    Webhook(&'a Hook),
    Email(&'a Email),
    Slack(&'a Hook),
    DingTalk(&'a Hook),
    WeCom(&'a Hook),
    Feishu(&'a Hook),
}

impl Target<'_> {
    /// The field that gives this destination in a job file.
    pub fn kind(self) -> &'static str {
        match self {
            Target::Webhook(_) => "webhook",
            Target::Email(_) => "email",
            Target::Slack(_) => "slack",
            Target::DingTalk(_) => "dingtalk",
            Target::WeCom(_) => "wecom",
            Target::Feishu(_) => "feishu",
        }
    }
}

impl Default for Channel {
    fn default() -> Channel {
        Channel {
            name: Arc::default(),
            namespace: default_name(),
            default: false,
            webhook: None,
            email: None,
            slack: None,
            dingtalk: None,
            wecom: None,
            feishu: None,
        }
    }
}

impl Channel {
    fn targets(&self) -> impl Iterator<Item = Target<'_>> {
        let targets = [
            self.webhook.as_ref().map(Target::Webhook),
            self.email.as_ref().map(Target::Email),
            self.slack.as_ref().map(Target::Slack),
            self.dingtalk.as_ref().map(Target::DingTalk),
            self.wecom.as_ref().map(Target::WeCom),
            self.feishu.as_ref().map(Target::Feishu),
        ];
        targets.into_iter().flatten()
    }

    /// The destination, which a valid channel has.
    pub fn target(&self) -> Option<Target<'_>> {
        self.targets().next()
    }

    pub fn validate(&self) -> Result<(), JobError> {
        check_name("name", &self.name)?;
        check_name("namespace", &self.namespace)?;
        let Some(target) = self.target() else {
            let cause =
                "the channel has no destination; add webhook, email, slack, dingtalk, wecom or feishu";
            return Err(JobError::new("", cause));
        };
        if let Some(second) = self.targets().nth(1) {
            let cause = format!("the channel already has `{}`; give each its own channel", target.kind());
            return Err(JobError::new(second.kind(), cause));
        }
        match target {
            Target::Email(email) => email.validate(),
            Target::Webhook(hook) | Target::DingTalk(hook) | Target::Feishu(hook) => hook.validate(),
            Target::Slack(hook) | Target::WeCom(hook) => hook.validate().and(ensure(
                hook.secret.is_none(),
                "secret",
                "this service signs nothing; remove it",
            )),
        }
        .map_err(|error| error.within(target.kind()))?;
        check_size(self)
    }

    /// The channel as viewers see it: without its addresses and secrets.
    pub fn redacted(&self) -> Channel {
        let hide = |secret: &Option<String>| secret.as_ref().map(|_| HIDDEN.to_owned());
        let mut channel = self.clone();
        let Channel { webhook, slack, dingtalk, wecom, feishu, email, .. } = &mut channel;
        for hook in [webhook, slack, dingtalk, wecom, feishu].into_iter().flatten() {
            *hook = Hook {
                url: HIDDEN.into(),
                secret: hide(&hook.secret),
                headers: redact::values(&hook.headers),
            };
        }
        if let Some(email) = email {
            (email.smtp, email.password) = (redact::url(&email.smtp), hide(&email.password));
        }
        channel
    }
}

impl Hook {
    fn validate(&self) -> Result<(), JobError> {
        check_url("url", &self.url, &["https://", "http://"])?;
        check_shown("secret", self.secret.as_deref().unwrap_or_default())?;
        check_headers(&self.headers)
    }
}

impl Email {
    fn validate(&self) -> Result<(), JobError> {
        check_url("smtp", &self.smtp, &["smtps://", "smtp://"])?;
        check_shown("password", self.password.as_deref().unwrap_or_default())?;
        let paired = self.username.is_some() == self.password.is_some();
        ensure(paired, "username", "give both `username` and `password`, or neither")?;
        ensure(!self.to.is_empty(), "to", "name at least one address")?;
        for (field, address) in self.to.iter().map(|to| ("to", to)).chain([("from", &self.from)]) {
            let plausible = address.trim_matches('@').contains('@') && !address.contains(char::is_control);
            ensure(plausible, field, format_args!("{} is not a mail address", quoted(address)))?;
        }
        Ok(())
    }
}
