//! Recognising passwords, so that none is copied into a job.
//!
//! A crontab is readable by its owner, and a job by every viewer. This knows the usual ways of writing a
//! password; it cannot know one that stands alone as an argument.

use sched_core::job::{Action, Command, JobSpec};
use serde_json::Value;

const SECRET_WORDS: [&str; 12] = [
    "password",
    "passwd",
    "passphrase",
    "_pass",
    "_pwd",
    "secret",
    "token",
    "apikey",
    "api_key",
    "secret_key",
    "access_key",
    "private_key",
];

/// Whether a variable, option or key is named as secrets are. `TOKEN_FILE` is not.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace('-', "_");
    matches!(name.as_str(), "pass" | "sshpass") || SECRET_WORDS.iter().any(|word| name.ends_with(word))
}

/// Whether a value is written out, rather than taken from a variable or a command.
fn is_written_out(value: &str) -> bool {
    let value = value.trim_start_matches(['"', '\'', '\\']);
    value.starts_with(|c: char| !c.is_whitespace() && !"$`,;&}".contains(c))
}

/// `PASSWORD=x`, `--token=x` and `"secret": "x"`.
fn has_secret_setting(text: &str) -> bool {
    let pieces = || text.split_inclusive(['=', ':']);
    pieces().zip(pieces().skip(1)).any(|(before, after)| {
        let key = before[..before.len() - 1].trim_end_matches(['"', '\'', '\\']);
        let name =
            key.rsplit(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c)).next().unwrap_or(key);
        is_secret_name(name) && is_written_out(if before.ends_with(':') { after.trim_start() } else { after })
    })
}

/// `scheme://user:password@host`.
fn has_secret_url(text: &str) -> bool {
    text.split("://").skip(1).any(|rest| {
        let authority = rest.split(|c: char| c == '/' || c.is_whitespace()).next().unwrap_or(rest);
        authority
            .rsplit_once('@')
            .and_then(|(user, _)| user.split_once(':'))
            .is_some_and(|(_, password)| is_written_out(password))
    })
}

/// `--password x`, `Bearer x`, `curl -u name:x`, `sshpass -p x` and `mysql -px`.
fn has_secret_argument(text: &str) -> bool {
    let (is_mysql, is_curl) = (text.contains("mysql") || text.contains("mariadb"), text.contains("curl"));
    let (mut before, mut option) = ("", "");
    text.split_whitespace().any(|word| {
        let secret = match option {
            "Bearer" => Some(word),
            "-p" if before.ends_with("sshpass") => Some(word),
            "-u" | "--user" if is_curl => word.split_once(':').map(|(_, password)| password),
            _ if option.starts_with("--") && is_secret_name(option) && !word.starts_with('-') => Some(word),
            _ => word.strip_prefix("-p").filter(|_| is_mysql),
        };
        (before, option) = (option, word);
        secret.is_some_and(is_written_out)
    })
}

pub fn holds_secret(text: &str) -> bool {
    has_secret_setting(text) || has_secret_url(text) || has_secret_argument(text)
}

/// The part of an imported job that seems to hold a password.
pub fn find(job: &JobSpec) -> Option<&'static str> {
    let in_action = match job.action(0) {
        Action::Handler(_) => false,
        Action::Command(Command::Shell(line)) => holds_secret(line),
        Action::Command(Command::Args(args)) => holds_secret(&args.join(" ")),
        Action::Script(script) => holds_secret(&script.source),
        Action::Http(http) => holds_secret(&http.url) || http.body.as_deref().is_some_and(holds_secret),
    };
    let params: Option<Value> =
        job.params.as_ref().and_then(|params| serde_json::from_str(params.as_json()).ok());
    let mut params = params.iter().filter_map(Value::as_object).flat_map(|params| params.values());
    let places = [
        (job.action(0).kind(), in_action),
        ("input", job.stdin.as_ref().is_some_and(|input| holds_secret(input))),
        ("parameter or source", params.any(|value| value.as_str().is_some_and(holds_secret))),
        (
            "shard parameter",
            job.shard_params
                .iter()
                .flat_map(|params| params.iter())
                .any(|(_, param)| holds_secret(&param.replace("\\u003d", "="))),
        ),
    ];
    places.into_iter().find(|(_, holds)| *holds).map(|(place, _)| place)
}
