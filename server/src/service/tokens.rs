//! Making, listing and revoking tokens.
//!
//! A retried creation must give the same secret, yet no secret may enter the log. So the secret is an HMAC, keyed by
//! the creator's own secret, of the request id and of a random salt that is stored with the token. Only the same
//! caller, repeating the same request, can work it out again.

use hmac::{Hmac, KeyInit, Mac};
use sched_core::event::Setting;
use sched_core::job::DEFAULT_NAME;
use sched_core::message::Request;
use sched_core::state::State;
use sched_core::time::{Span, WallTime};
use sched_proto as proto;
use sha2::{Digest, Sha256};

use super::{Result, Session, jobs, page, present};
use crate::auth::{self, Grant, Need, Role, Token};
use crate::error::{ApiError, Code};

/// Tokens in one cluster. More are refused.
const TOKENS: usize = 10_000;
/// Namespaces, or apps, that one token names. More are refused.
const NAMES_A_TOKEN: usize = 100;
const LONGEST_LIFE: Span = Span::from_secs(100 * 365 * 24 * 3600);

impl Session {
    pub async fn create_token(&self, request: proto::CreateTokenRequest) -> Result<proto::Token> {
        let state = self.read(Need::Administer).await?;
        let (asked, token) = (self.ask("create token", &request), self.new_token(&request)?);
        let mut secret = self.secret_for(&token);
        if asked.remembered(&state)?.is_none() {
            if Grant::named(&state, &token.name).is_some() {
                let message =
                    format!("there is a token named {:?}; choose another name, or revoke it", token.name);
                return Err(ApiError::new(Code::Conflict, message));
            }
            if state.settings().len() > TOKENS && Grant::after(&state, "").count() >= TOKENS {
                return Err(ApiError::new(
                    Code::Limit,
                    format!("the cluster has {TOKENS} tokens; revoke some first"),
                ));
            }
            let write = token.settings(&secret);
            let expect =
                write.iter().map(|setting| Setting { key: setting.key.clone(), value: None }).collect();
            let summary = format!("created {} token {}", token.role, token.name);
            self.change(asked, audited_under(&token), summary, Request::Set { expect, write }).await?;
        }
        // What was stored may be an earlier try's token, with another salt.
        let state = self.service.cluster.state();
        let stored = Grant::named(&state, &token.name).map(|grant| grant.token().clone()).unwrap_or_default();
        if stored.salt != token.salt {
            secret = self.secret_for(&stored);
        }
        if Grant::for_secret(&state, &secret, WallTime(i64::MIN)).is_err() {
            let message = format!(
                "token {:?} was created, and its secret cannot be given again; make another",
                token.name
            );
            return Err(ApiError::new(Code::Conflict, message));
        }
        Ok(proto::Token { token: Some(secret), ..describe(&stored, self.now()) })
    }

    fn new_token(&self, request: &proto::CreateTokenRequest) -> Result<Token> {
        let role = page::choose("role", &request.role, &Role::ALL, Role::as_str)?;
        let (mut namespaces, apps) =
            (names("namespaces", &request.namespaces)?, names("apps", &request.apps)?);
        if namespaces.is_empty() {
            namespaces.clone_from(&self.grant.token().namespaces);
        }
        if namespaces.is_empty() && role == Role::Worker {
            namespaces.push(DEFAULT_NAME.into());
        }
        namespaces.iter().try_for_each(|namespace| self.grant.require_namespace(namespace))?;
        if !apps.is_empty() && role != Role::Worker {
            return Err(ApiError::invalid(
                "apps: only a worker's token is limited to apps; limit this one by namespace",
            ));
        }
        let life = request.expires_in_ms.map(Span::from_millis);
        if life.is_some_and(|life| life == Span::ZERO || life > LONGEST_LIFE) {
            return Err(ApiError::invalid(
                "a token's life is more than nothing and at most 100 years; leave it out for no end",
            ));
        }
        let (salt, now): ([u8; 16], _) = (rand::random(), self.now());
        let (asked_end, own_end) = (life.map(|life| now + life), self.grant.token().expires_at);
        if let Some(own_end) = own_end.filter(|own_end| asked_end > Some(*own_end)) {
            return Err(ApiError::invalid(format!(
                "your own token expires at {own_end}, and cannot make one that outlasts it; ask for a shorter life"
            )));
        }
        let name = match (request.name.as_str(), &self.request_id) {
            // A retry must come to the same name.
            ("", Some(id)) => made_up_name(
                role,
                &Sha256::new().chain_update(self.grant.id()).chain_update(&**id).finalize(),
            ),
            ("", None) => made_up_name(role, &salt),
            (name, _) => jobs::name("name", name)?.to_string(),
        };
        Ok(Token {
            name,
            role: role.as_str().into(),
            namespaces,
            apps,
            created_at: Some(now),
            created_by: self.grant.token().name.clone(),
            expires_at: asked_end.or(own_end),
            salt: salt.into(),
        })
    }

    fn secret_for(&self, token: &Token) -> String {
        let (Some(own_secret), Some(request_id)) = (&self.secret, &self.request_id) else {
            return auth::generate_secret();
        };
        let mac =
            Hmac::<Sha256>::new_from_slice(own_secret.as_bytes()).expect("HMAC takes a key of any length");
        auth::secret_from(
            &mac.chain_update(&token.salt).chain_update(&**request_id).finalize().into_bytes().into(),
        )
    }

    pub async fn list_tokens(&self, request: proto::ListTokensRequest) -> Result<proto::TokenList> {
        let (state, session) = (self.read(Need::Administer).await?, self.clone());
        self.compute(move || {
            let (after, now): (Option<String>, _) = (page::resume(&request.cursor)?, session.now());
            let grants =
                Grant::after(&state, &after.unwrap_or_default()).filter(|grant| session.manages(grant));
            let tokens = grants.map(|grant| describe(grant.token(), now));
            let size = page::size(request.limit, page::USUAL_SIZE);
            let (tokens, next_cursor) = page::cut(tokens, size, |token| token.name.clone())?;
            Ok(proto::TokenList { tokens, next_cursor })
        })
        .await
    }

    pub async fn revoke_token(&self, request: proto::RevokeTokenRequest) -> Result<proto::Changed> {
        let (state, asked) = (self.read(Need::Administer).await?, self.ask("revoke token", &request));
        let revoked = proto::Changed { changed: 1, unchanged: 0 };
        if asked.remembered(&state)?.is_some() {
            return Ok(revoked);
        }
        let grant =
            Grant::named(&state, &request.name).filter(|grant| self.manages(grant)).ok_or_else(|| {
                ApiError::not_found(format!(
                    "there is no token named {:?}; `schedctl token list` shows them",
                    request.name
                ))
            })?;
        let (mut expect, write) = (vec![grant.standing()], grant.revocation());
        if is_lasting_owner(&grant) {
            // Expecting the other keeps two admins from revoking each other at once.
            expect.push(other_lasting_owner(&state, &grant)?.standing());
        }
        let summary = format!("revoked {} token {}", grant.token().role, request.name);
        self.change(asked, audited_under(grant.token()), summary, Request::Set { expect, write }).await?;
        Ok(revoked)
    }

    pub async fn get_caller(&self, _: proto::Empty) -> Result<proto::Token> {
        self.read(Need::Token).await?;
        Ok(describe(self.grant.token(), self.now()))
    }

    /// An admin that is limited to namespaces manages only the tokens that are limited to those.
    fn manages(&self, other: &Grant) -> bool {
        let namespaces = &other.token().namespaces;
        self.grant.may(Need::Own)
            || !namespaces.is_empty() && namespaces.iter().all(|name| self.grant.covers(name))
    }
}

fn is_lasting_owner(grant: &Grant) -> bool {
    grant.may(Need::Own) && grant.token().expires_at.is_none()
}

fn other_lasting_owner(state: &State, grant: &Grant) -> Result<Grant> {
    Grant::after(state, "").find(|other| is_lasting_owner(other) && other.id() != grant.id()).ok_or_else(|| {
        let message = "this is the last admin token without a limit or an expiry, and nobody could manage the \
                       cluster without it; first make another with `schedctl token create --role admin`";
        ApiError::new(Code::Conflict, message)
    })
}

fn names(field: &str, asked: &[String]) -> Result<Vec<String>> {
    if asked.len() > NAMES_A_TOKEN {
        return Err(ApiError::new(
            Code::Limit,
            format!("{field}: a token names {NAMES_A_TOKEN} at most; make several"),
        ));
    }
    let names = asked.iter().map(|name| Ok(jobs::name(field, name)?.to_string()));
    Ok(names.collect::<Result<std::collections::BTreeSet<_>>>()?.into_iter().collect())
}

fn made_up_name(role: Role, entropy: &[u8]) -> String {
    format!("{}-{}", role.as_str(), hex::encode(&entropy[..5]))
}

fn audited_under(token: &Token) -> &str {
    if let [only] = &token.namespaces[..] { only } else { "" }
}

fn describe(token: &Token, now: WallTime) -> proto::Token {
    proto::Token {
        token: None,
        name: token.name.clone(),
        role: token.role.clone(),
        namespaces: token.namespaces.clone(),
        apps: token.apps.clone(),
        created_at: token.created_at.map(present::time),
        created_by: token.created_by.clone(),
        expires_at: token.expires_at.map(present::time),
        expired: token.is_expired(now),
    }
}
