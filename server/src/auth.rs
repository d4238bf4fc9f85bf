//! Who may do what. A token is a random secret; the cluster stores its SHA-256 among the replicated settings, with
//! its role and limits. The secret has too much entropy to be guessed from that, so no slow hash is needed.
//!
//! Two settings describe a token: `token/HASH` holds it, and `token-name/NAME` holds the hash, which keeps names
//! unique and lists in order. Revoking removes both, so a stream that asks `Grant::is_valid` finds out at once.

use std::ops::Bound;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use sched_core::event::Setting;
use sched_core::job::DEFAULT_NAME;
use sched_core::state::State;
use sched_core::time::WallTime;
use sched_core::wire::Text;
use sha2::{Digest, Sha256};
use tonic::Status;
use tonic::metadata::MetadataMap;

use crate::error::{ApiError, Code};

const BY_HASH: &str = "token/";
const BY_NAME: &str = "token-name/";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Admin,
    Operator,
    Viewer,
    Worker,
}

impl Role {
    pub const ALL: [Role; 4] = [Role::Admin, Role::Operator, Role::Viewer, Role::Worker];

    pub fn as_str(self) -> &'static str {
        match self {
            Role::Admin => "admin",
            Role::Operator => "operator",
            Role::Viewer => "viewer",
            Role::Worker => "worker",
        }
    }

    pub fn from_word(word: &str) -> Option<Role> {
        Role::ALL.into_iter().find(|role| role.as_str().eq_ignore_ascii_case(word))
    }
}

/// What an operation asks of its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Any valid token.
    Token,
    /// To read jobs, runs, workers and the cluster's status.
    View,
    /// To declare jobs and to run them, as workers do.
    Work,
    /// To change jobs, runs and workers.
    Operate,
    /// To manage tokens.
    Administer,
    /// To change or copy the cluster as a whole: an admin that is not limited to namespaces.
    Own,
}

impl Need {
    pub fn roles(self) -> &'static [Role] {
        match self {
            Need::Token => &Role::ALL,
            Need::View => &[Role::Admin, Role::Operator, Role::Viewer],
            Need::Work => &[Role::Admin, Role::Operator, Role::Worker],
            Need::Operate => &[Role::Admin, Role::Operator],
            Need::Administer | Need::Own => &[Role::Admin],
        }
    }
}

/// A token as the cluster stores it.
#[derive(Clone, PartialEq, Message)]
pub struct Token {
    #[prost(string, tag = "1")]
    pub name: String,
    /// A word rather than a number, so that a role unknown to this version grants nothing.
    #[prost(string, tag = "2")]
    pub role: String,
    /// None means all.
    #[prost(string, repeated, tag = "3")]
    pub namespaces: Vec<String>,
    /// None means all.
    #[prost(string, repeated, tag = "4")]
    pub apps: Vec<String>,
    #[prost(message, optional, tag = "5")]
    pub created_at: Option<WallTime>,
    #[prost(string, tag = "6")]
    pub created_by: String,
    #[prost(message, optional, tag = "7")]
    pub expires_at: Option<WallTime>,
    /// Went into the secret, so that its creator's retry can be given the same one.
    #[prost(bytes = "vec", tag = "8")]
    pub salt: Vec<u8>,
}

impl Token {
    pub fn is_expired(&self, now: WallTime) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= now)
    }

    /// The settings that make this token work with this secret.
    pub fn settings(&self, secret: &str) -> Vec<Setting> {
        let id = id_of(secret);
        vec![
            Setting { key: hash_key(&id), value: Some(self.encode_to_vec().into()) },
            Setting { key: name_key(&self.name), value: Some(id.into()) },
        ]
    }
}

/// The rights of one token, as they were when it was checked.
#[derive(Clone, Debug)]
pub struct Grant {
    key: Text,
    token: Arc<Token>,
}

impl Grant {
    /// Checks a secret.
    pub fn for_secret(state: &State, secret: &str, now: WallTime) -> Result<Grant, ApiError> {
        Grant::for_id(state, &id_of(secret), now)
    }

    /// Takes up a grant again from its `id`. That is no secret: the caller must have other proof, such as a session.
    pub fn for_id(state: &State, id: &str, now: WallTime) -> Result<Grant, ApiError> {
        let refuse = |why: String| ApiError::new(Code::Unauthenticated, why);
        let grant = Grant::stored(state, id).ok_or_else(|| {
            refuse(
                "this cluster does not know the token, or it was revoked; ask an admin for a new one".into(),
            )
        })?;
        match grant.token.expires_at {
            Some(expiry) if expiry <= now => {
                Err(refuse(format!("the token expired at {expiry}; ask an admin for a new one")))
            }
            _ => Ok(grant),
        }
    }

    /// The token of this name, expired or not.
    pub fn named(state: &State, name: &str) -> Option<Grant> {
        Grant::stored(state, str::from_utf8(state.settings().get(&name_key(name))?).ok()?)
    }

    /// The tokens whose names come after `name`, in order, expired or not.
    pub fn after<'a>(state: &'a State, name: &str) -> impl Iterator<Item = Grant> + use<'a> {
        let names = state.settings().range((Bound::Excluded(name_key(name)), Bound::Unbounded));
        names
            .take_while(|(key, _)| key.starts_with(BY_NAME))
            .filter_map(|(_, id)| Grant::stored(state, str::from_utf8(id).ok()?))
    }

    fn stored(state: &State, id: &str) -> Option<Grant> {
        let (key, bytes) = state.settings().get_key_value(&hash_key(id))?;
        Some(Grant { key: key.clone(), token: Arc::new(Token::decode(&bytes[..]).ok()?) })
    }

    /// The hash of the token's secret.
    pub fn id(&self) -> &str {
        &self.key[BY_HASH.len()..]
    }

    pub fn token(&self) -> &Token {
        &self.token
    }

    pub fn role(&self) -> Option<Role> {
        Role::from_word(&self.token.role)
    }

    /// Whether the token has been neither revoked nor outlived. It is cheap enough to ask for every message.
    pub fn is_valid(&self, state: &State, now: WallTime) -> bool {
        !self.token.is_expired(now) && state.settings().contains_key(&self.key)
    }

    pub fn may(&self, need: Need) -> bool {
        self.role().is_some_and(|role| need.roles().contains(&role))
            && (need != Need::Own || self.token.namespaces.is_empty())
    }

    pub fn require(&self, need: Need) -> Result<(), ApiError> {
        if self.may(need) {
            return Ok(());
        }
        let roles: Vec<_> = need.roles().iter().map(|role| role.as_str()).collect();
        let scope = if need == Need::Own { " that is not limited to namespaces" } else { "" };
        let Token { name, role, .. } = &*self.token;
        let roles = roles.join(" or ");
        Err(ApiError::forbidden(format!(
            "the {role} token {name:?} may not do this; use a token of role {roles}{scope}"
        )))
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.token.namespaces.is_empty() || self.token.namespaces.iter().any(|own| own == namespace)
    }

    pub fn require_namespace(&self, namespace: &str) -> Result<(), ApiError> {
        self.require_among("namespace", &self.token.namespaces, namespace)
    }

    pub fn require_app(&self, app: &str) -> Result<(), ApiError> {
        self.require_among("app", &self.token.apps, app)
    }

    fn require_among(&self, noun: &str, allowed: &[String], asked: &str) -> Result<(), ApiError> {
        if allowed.is_empty() || allowed.iter().any(|own| own == asked) {
            return Ok(());
        }
        Err(ApiError::forbidden(format!(
            "the token {:?} is limited to {noun} {}; for {asked:?}, make one with `schedctl token create`",
            self.token.name,
            allowed.join(", "),
        )))
    }

    /// A setting that holds for as long as this token is not revoked, for a change to expect.
    pub fn standing(&self) -> Setting {
        Setting { key: name_key(&self.token.name), value: Some(Bytes::from(self.id().to_owned())) }
    }

    /// The settings that revoke this token.
    pub fn revocation(&self) -> Vec<Setting> {
        [self.key.clone(), name_key(&self.token.name)].map(|key| Setting { key, value: None }).into()
    }
}

/// A new secret of 192 random bits.
pub fn generate_secret() -> String {
    secret_from(&rand::random())
}

/// The text of a secret. Its prefix lets secret scanners and people tell what it is.
pub fn secret_from(entropy: &[u8; 32]) -> String {
    format!("sched_{}", hex::encode(&entropy[..24]))
}

/// The tokens of a new cluster: `admin`, and `worker` for the default namespace.
pub fn founding_settings(admin_secret: &str, worker_secret: &str) -> Vec<Setting> {
    let token = |role: Role, namespaces: Vec<String>| {
        let (name, role) = (role.as_str().into(), role.as_str().into());
        Token { name, role, namespaces, created_by: "init".into(), ..Token::default() }
    };
    let mut settings = token(Role::Admin, Vec::new()).settings(admin_secret);
    settings.extend(token(Role::Worker, vec![DEFAULT_NAME.into()]).settings(worker_secret));
    settings
}

/// The secret in the value of an `authorization` header.
pub fn bearer(authorization: Option<&[u8]>) -> Result<&str, ApiError> {
    let parts = authorization.and_then(|value| str::from_utf8(value).ok()?.trim().split_once(' '));
    match parts {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => Ok(secret.trim()),
        _ => Err(ApiError::new(
            Code::Unauthenticated,
            "the call has no token; send `Authorization: Bearer TOKEN`, or point SCHED_CONFIG at admin.toml or \
             worker.toml",
        )),
    }
}

/// Checks that a stream's token may run jobs at all, which can be known before its hello.
pub fn authenticate_worker(state: &State, metadata: &MetadataMap, now: WallTime) -> Result<Grant, Status> {
    let secret = bearer(metadata.get("authorization").map(|value| value.as_bytes()))?;
    let grant = Grant::for_secret(state, secret, now)?;
    grant.require(Need::Work)?;
    Ok(grant)
}

/// Checks that a stream's token may run the jobs of this namespace and app.
pub fn authorize_worker(
    state: &State,
    metadata: &MetadataMap,
    namespace: &str,
    app: &str,
    now: WallTime,
) -> Result<Grant, Status> {
    let grant = authenticate_worker(state, metadata, now)?;
    grant.require_namespace(namespace)?;
    grant.require_app(app)?;
    Ok(grant)
}

fn id_of(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}

fn hash_key(id: &str) -> Text {
    format!("{BY_HASH}{id}").into()
}

fn name_key(name: &str) -> Text {
    format!("{BY_NAME}{name}").into()
}
