//! What an action is told about its attempt, and `${env:NAME}`.

use std::fmt::Write;

use crate::attempt::Attempt;

/// The variables that `${env:NAME}` can name: the attempt's, and those that the worker was told to expose.
pub(super) struct Variables<'a> {
    pub context: Vec<(&'static str, String)>,
    exposed: &'a [String],
}

impl<'a> Variables<'a> {
    pub fn new(attempt: &Attempt, exposed: &'a [String]) -> Variables<'a> {
        let context = vec![
            ("SCHED_JOB", attempt.job().into()),
            ("SCHED_RUN_ID", attempt.run_id().to_string()),
            ("SCHED_SCHEDULED_AT", attempt.scheduled_at().to_string()),
            ("SCHED_STEP", attempt.step().to_string()),
            ("SCHED_SHARD", attempt.shard().to_string()),
            ("SCHED_SHARDS", attempt.shards().to_string()),
            ("SCHED_SHARD_PARAM", attempt.shard_param().into()),
            ("SCHED_PARAMS", attempt.params_json().into()),
            ("SCHED_ATTEMPT", attempt.number().to_string()),
            ("SCHED_FENCE", attempt.fence().to_string()),
            ("SCHED_IDEMPOTENCY_KEY", attempt.idempotency_key()),
            ("SCHED_WORKER", attempt.worker().into()),
        ];
        Variables { context, exposed }
    }

    /// Replaces each `${env:NAME}`, and each `$${` with `${`. What is put in is not looked at again.
    pub fn resolve(&self, text: &str) -> Result<String, String> {
        self.replace(text, str::to_owned)
    }

    /// The same for a URL. The attempt's values are anybody's text, so they are escaped; the worker's own are not,
    /// as one may be a whole address.
    pub fn resolve_url(&self, url: &str) -> Result<String, String> {
        self.replace(url, |value| {
            percent_encode(value, |byte| byte.is_ascii_alphanumeric() || b"-._~".contains(&byte))
        })
    }

    fn replace(&self, text: &str, escape: impl Fn(&str) -> String) -> Result<String, String> {
        let (mut resolved, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            resolved.push_str(before);
            rest = after;
            if before.ends_with('$') {
                resolved.push('{');
            } else if let Some(reference) = after.strip_prefix("env:") {
                let (name, after) = reference.split_once('}').ok_or("a `${env:` has no closing brace")?;
                match self.context.iter().find(|(own, _)| *own == name) {
                    Some((_, value)) => resolved.push_str(&escape(value)),
                    None => resolved.push_str(&self.exposed(name)?),
                }
                rest = after;
            } else {
                resolved.push_str("${");
            }
        }
        Ok(resolved + rest)
    }

    fn exposed(&self, name: &str) -> Result<String, String> {
        if !self.exposed.iter().any(|exposed| exposed == name) {
            return Err(format!("this worker does not expose {name:?}: start it with `--expose-env {name}`"));
        }
        std::env::var(name)
            .map_err(|_| format!("{name} is exposed, but is not set to any text on this worker"))
    }
}

/// Writes each byte that is not `plain` as `%XX`.
pub(super) fn percent_encode(text: &str, plain: impl Fn(u8) -> bool) -> String {
    text.bytes().fold(String::new(), |mut encoded, byte| {
        _ = if plain(byte) { encoded.write_char(byte.into()) } else { write!(encoded, "%{byte:02X}") };
        encoded
    })
}
