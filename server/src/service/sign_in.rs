//! Signing a browser in. A pass is a random secret that stands for a token: a link's pass works once and briefly,
//! and buys a browser's pass, which lives in a cookie. So the token itself is never kept in a browser.
//!
//! Passes are replicated settings, stored by hash, so they hold on every node and across a change of leader. A pass
//! has no rights of its own: it ends when its token does.

use prost::Message;
use sched_core::event::Setting;

use sched_core::state::State;
use sched_core::time::{Span, WallTime};
use sched_core::wire::Text;
use sched_proto as proto;
use sha2::{Digest, Sha256};

use super::{Result, Service, Session, present};
use crate::auth::{Grant, Need};
use crate::error::{ApiError, Code};

/// The page that takes a link's pass, as its `link` parameter.
pub const SIGN_IN_PATH: &str = "/console/sign-in";
/// Passes of one kind that one token has at once. Another ends the oldest.
const PASSES_A_TOKEN: usize = 100;

#[derive(Clone, Copy)]
struct Kind {
    prefix: &'static str,
    life: Span,
}

const LINK: Kind = Kind { prefix: "console-link/", life: Span::from_secs(15 * 60) };
const BROWSER: Kind = Kind { prefix: "console-browser/", life: Span::from_secs(24 * 3600) };

#[derive(Clone, PartialEq, Message)]
struct Pass {
    /// The id of the token's grant.
    #[prost(string, tag = "1")]
    grant: String,
    #[prost(message, required, tag = "2")]
    expires_at: WallTime,
}

impl Kind {
    fn key(self, secret: &str) -> Text {
        format!("{}{}", self.prefix, hex::encode(Sha256::digest(secret))).into()
    }

    fn grant(self, state: &State, secret: &str, now: WallTime) -> Option<Grant> {
        let pass = Pass::decode(&state.settings().get(&self.key(secret))?[..]).ok()?;
        Grant::for_id(state, &pass.grant, now).ok().filter(|_| now < pass.expires_at)
    }

    /// A new secret, and the settings that make it work and clear away the passes that have ended.
    fn issue(self, state: &State, grant: &Grant, now: WallTime) -> (String, Vec<Setting>) {
        let (mut own, mut ended) = (Vec::new(), Vec::new());
        let stored = state.settings().range(Text::from(self.prefix)..);
        for (key, bytes) in stored.take_while(|(key, _)| key.starts_with(self.prefix)) {
            match Pass::decode(&bytes[..]).ok().filter(|pass| now < pass.expires_at) {
                Some(pass) if pass.grant == grant.id() => own.push((pass.expires_at, key)),
                Some(_) => {}
                None => ended.push(key),
            }
        }
        own.sort();
        ended.extend(own.iter().rev().skip(PASSES_A_TOKEN - 1).map(|(_, key)| *key));
        let secret = hex::encode(rand::random::<[u8; 24]>());
        let pass = Pass { grant: grant.id().into(), expires_at: now + self.life };
        let issued = Setting { key: self.key(&secret), value: Some(pass.encode_to_vec().into()) };
        let removals = ended.into_iter().map(|key| Setting { key: key.clone(), value: None });
        (secret, removals.chain([issued]).collect())
    }
}

impl Session {
    /// A retry makes another link, since the first one's secret is nowhere to be read back from.
    pub async fn create_console_link(&self, _: proto::Empty) -> Result<proto::ConsoleLink> {
        let secret = self.issue(LINK, Vec::new()).await?;
        let expires_at = Some(present::time(self.now() + LINK.life));
        Ok(proto::ConsoleLink { path: format!("{SIGN_IN_PATH}?link={secret}"), expires_at })
    }

    /// Gives the pass by which a browser acts with this caller's rights.
    pub async fn sign_in(&self) -> Result<String> {
        self.issue(BROWSER, Vec::new()).await
    }

    /// Issues a pass in exchange for settings that must still be as given, and are removed.
    async fn issue(&self, kind: Kind, spent: Vec<Setting>) -> Result<String> {
        let (state, grant, now) = (self.read(Need::View).await?, self.grant.clone(), self.now());
        let (secret, mut write) = self.compute(move || Ok(kind.issue(&state, &grant, now))).await?;
        write.extend(spent.iter().map(|setting| Setting { key: setting.key.clone(), value: None }));
        self.service.cluster.set(spent, write).await?;
        Ok(secret)
    }
}

impl Service {
    /// Spends a link's pass, and gives a browser's.
    pub async fn sign_in_by_link(&self, secret: &str) -> Result<String> {
        let spent = || {
            let message = "this link has been used, or has expired; `schedctl console` prints another";
            ApiError::new(Code::Unauthenticated, message)
        };
        let (state, key) = (self.cluster.read().await?, LINK.key(secret));
        let grant = LINK.grant(&state, secret, self.cluster.now().wall).ok_or_else(spent)?;
        let link = Setting { value: state.settings().get(&key).cloned(), key };
        drop(state);
        let pass = self.session(grant).issue(BROWSER, vec![link]).await;
        pass.map_err(|error| if error.code == Code::Conflict { spent() } else { error })
    }

    /// The session of the browser that holds this pass, unless the pass has ended.
    pub async fn browser_session(&self, secret: &str) -> Result<Option<Session>> {
        let check = |state: State| BROWSER.grant(&state, secret, self.cluster.now().wall);
        let grant = match check(self.cluster.state()) {
            // A node that has only just been elected may not have applied the pass yet.
            None if self.cluster.is_leader() => check(self.cluster.read().await?),
            known => known,
        };
        Ok(grant.map(|grant| self.session(grant)))
    }

    pub async fn sign_out(&self, secret: &str) -> Result<()> {
        Ok(self.cluster.set(Vec::new(), vec![Setting { key: BROWSER.key(secret), value: None }]).await?)
    }
}
