//! `schedctl token`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use sched_client::proto::{CreateTokenRequest, Empty, ListTokensRequest, RevokeTokenRequest, Token};
use sched_core::time::Span;

use crate::arguments::duration;
use crate::listing::{Row, Watch};
use crate::output::{self, Cell, Consent, Table, Tone, text};
use crate::secrets::SecretFile;
use crate::session::Session;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a token and print it, this once; --namespace A,B limits it to those
    Create(Create),
    /// List tokens, without their secrets
    #[command(alias = "ls")]
    List(Watch),
    /// End a token, and the streams that were opened with it
    Revoke {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Describe the token in use
    Whoami,
}

#[derive(clap::Args)]
pub struct Create {
    #[arg(long, value_parser = ["admin", "operator", "viewer", "worker"], ignore_case = true)]
    role: String,
    /// Shown in the audit trail and as the author of versions; one is made up by default
    #[arg(long)]
    name: Option<String>,
    /// An app that a worker's token is limited to. May be repeated
    #[arg(long, value_delimiter = ',')]
    app: Vec<String>,
    /// How long it lasts, as in 90d; by default, as long as your own
    #[arg(long, value_name = "DURATION", value_parser = duration, alias = "expires-in")]
    expires: Option<Duration>,
    /// Write it to a file for SCHED_CONFIG, with the endpoints and the CA, rather than show it
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Create(args) => create(args, session).await,
        Command::List(watch) => {
            let fetch = async |cursor, limit| {
                let page = session.admin()?.list_tokens(ListTokensRequest { cursor, limit }).await?;
                Ok((page.tokens, page.next_cursor))
            };
            watch.list(session.output, None, fetch).await
        }
        Command::Revoke { name, consent } => {
            consent.ask(&format!("Revoke {name}, and disconnect whoever uses it?"))?;
            let reply = session.changer()?.revoke_token(RevokeTokenRequest { name: name.clone() }).await?;
            session.show(&reply, |_| format!("Revoked {}.", text::line(&name)))
        }
        Command::Whoami => {
            let token = session.admin()?.get_caller(Empty {}).await?;
            session.show(&token, |token| Token::table(std::slice::from_ref(token)).to_string())
        }
    }
}

async fn create(args: Create, session: &Session) -> Result<()> {
    let file = args.save.as_deref().map(SecretFile::begin).transpose()?;
    let namespaces = session.namespace()?;
    let request = CreateTokenRequest {
        name: args.name.unwrap_or_default(),
        role: args.role.to_lowercase(),
        namespaces: namespaces.split_terminator(',').map(|namespace| namespace.trim().into()).collect(),
        apps: args.app,
        expires_in_ms: args.expires.map(|life| Span::from(life).as_millis()),
    };
    let token = session.changer()?.create_token(request).await?;
    let end =
        token.expires_at.map(|end| format!(", which expires at {}", text::second(end))).unwrap_or_default();
    let created = format!("Created the {} token {}{end}", token.role, text::line(&token.name));
    let Some((mut file, path)) = file.zip(args.save) else {
        session.show(&token, |token| token.token().into())?;
        if !session.json() {
            output::note(format!("{created}. It cannot be shown again."));
        }
        return Ok(());
    };
    let mut config = session.config()?;
    config.token = token.token().into();
    config.namespace = token.namespaces.first().filter(|_| token.namespaces.len() == 1).cloned();
    file.write(config.to_toml().as_bytes())?;
    file.finish()?;
    session.show(&token, |_| format!("{created}. Use it with SCHED_CONFIG={}", path.display()))
}

impl Row for Token {
    const NONE: &str = "No tokens.";
    const FIELDS: &str = "name role namespaces apps created_at created_by expires_at expired";

    fn table(tokens: &[Token]) -> Table {
        let row = |token: &Token| {
            let expires = token.expires_at.map_or_else(|| "never".into(), text::relative);
            [
                (&token.name).into(),
                (&token.role).into(),
                if token.namespaces.is_empty() { "(all)".into() } else { token.namespaces.join(",").into() },
                token.apps.join(",").into(),
                Cell::maybe(token.created_at.map(text::second)),
                (&token.created_by).into(),
                Cell::toned(expires, if token.expired { Tone::Bad } else { Tone::Plain }),
            ]
        };
        Table::of(["NAME", "ROLE", "NAMESPACES", "APPS", "CREATED", "BY", "EXPIRES"], tokens.iter().map(row))
    }
}
