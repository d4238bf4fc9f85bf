//! What an ElasticJob job runs: a Java class, a script or an HTTP call.

use std::collections::BTreeMap;
use std::fmt::Write;

use sched_core::job::{Command, Http, Method, Params};
use sched_core::time::Span;
use serde_json::{Value, json};

use super::config::Config;
use crate::import::collector::Draft;
use crate::import::credentials::holds_secret;
use crate::import::words::{literal, shell_word};

/// Ends the context with the item's parameter, which ElasticJob leaves out if there is none.
const SCRIPT_CONTEXT: &str =
    r#""$CONTEXT_HEAD${SCHED_SHARD_PARAM:+,\"shardingParameter\":\"$SCHED_SHARD_PARAM\"}}""#;
const HTTP_CONTEXT_TAIL: &str = r#","shardingParameter":"${env:SCHED_SHARD_PARAM}""#;

/// What ElasticJob tells each item.
pub struct Context<'a> {
    pub name: &'a str,
    pub shards: u32,
    pub parameter: String,
    pub items: BTreeMap<u32, String>,
}

/// The inside of a JSON string as Gson writes it. A header can hold only ASCII.
fn gson(text: &str, only_ascii: bool) -> String {
    let (json, mut escaped) = (Value::from(text).to_string(), String::new());
    for character in json[1..json.len() - 1].chars() {
        if "=<>&'\u{7f}".contains(character) || (only_ascii && !character.is_ascii()) {
            character.encode_utf16(&mut [0; 2]).iter().for_each(|unit| _ = write!(escaped, "\\u{unit:04x}"));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

impl Context<'_> {
    /// The context's JSON up to the item's parameter, for the worker to fill in.
    fn head(&self, only_ascii: bool) -> String {
        let (name, parameter) =
            (literal(&gson(self.name, only_ascii)), literal(&gson(&self.parameter, only_ascii)));
        let (shards, item) = (self.shards, "${env:SCHED_SHARD}");
        let task = format!("{name}@-@{item}@-@READY@-@schedd@-@${{env:SCHED_RUN_ID}}");
        format!(
            r#"{{"jobName":"{name}","taskId":"{task}","shardingTotalCount":{shards},"jobParameter":"{parameter}","shardingItem":{item}"#
        )
    }

    fn set_shard_params(&self, draft: &mut Draft, write: impl Fn(&str) -> String) {
        let params = |last: &u32| {
            (0..=*last).map(|item| self.items.get(&item).map_or(String::new(), |text| write(text))).collect()
        };
        draft.job.shard_params = self.items.keys().last().map(|last| Box::new(params(last)));
    }
}

pub fn set(
    draft: &mut Draft,
    config: &mut Config,
    context: &Context,
    old_type: Option<String>,
    keep_secrets: bool,
) -> Result<(), String> {
    if !keep_secrets && holds_secret(&context.parameter) {
        return Err(
            "its jobParameter seems to hold a password; move that out, or give --keep-secrets".to_owned()
        );
    }
    let kind = config.take("elasticjobtype")?.or(old_type).unwrap_or_default().to_uppercase();
    let class = config.take("elasticjobclass")?.or(config.take("jobclass")?);
    let line = config.take("props.script.command.line")?.or(config.take("scriptcommandline")?);
    let uri = config.take("props.http.uri")?;
    // A node of ZooKeeper in 3.x names neither class nor type, so its props have to tell.
    let is_unnamed = kind.is_empty() && class.is_none();
    if kind == "SCRIPT" || (is_unnamed && line.is_some()) {
        script(draft, context, &line.ok_or("a script job needs `script.command.line`")?)
    } else if kind == "HTTP" || (is_unnamed && uri.is_some()) {
        http(draft, config, context, &uri.ok_or("an HTTP job needs `http.uri`")?)
    } else if matches!(kind.as_str(), "" | "SIMPLE" | "DATAFLOW") {
        let streams = config.flag("props.streaming.process")? | config.flag("streamingprocess")?;
        let (class, name) = (class.unwrap_or_else(|| "its Java class".to_owned()), context.name);
        let shape = if streams { "a dataflow handler that repeats until empty" } else { "a handler" };
        draft.note(format!("{class} is not run: give a worker {shape}, named `{name}`"));
        draft.job.handler = Some(name.into());
        let params = Params::literal(&json!({"job_parameter": context.parameter}));
        draft.job.params = (!context.parameter.is_empty()).then_some(params);
        context.set_shard_params(draft, str::to_owned);
        Ok(())
    } else {
        Err(format!("the job type {kind} is your own; write it as a handler"))
    }
}

/// Splits at spaces outside quotes. There are no escapes and no variables.
fn split_arguments(line: &str) -> Result<Vec<String>, String> {
    let (mut arguments, mut current, mut quote) = (Vec::new(), None::<String>, None);
    for character in line.chars() {
        match (quote, character) {
            (None, ' ') => arguments.extend(current.take()),
            (None, '"' | '\'') => (quote, current) = (Some(character), current.or(Some(String::new()))),
            (Some(open), _) if open == character => quote = None,
            _ => current.get_or_insert_default().push(character),
        }
    }
    arguments.extend(current);
    if quote.is_some() {
        Err("its command line has a quote that is never closed".to_owned())
    } else {
        Ok(arguments)
    }
}

fn script(draft: &mut Draft, context: &Context, line: &str) -> Result<(), String> {
    let mut arguments = split_arguments(line)?;
    for argument in
        arguments.iter_mut().skip(1).filter(|argument| argument.contains(' ') && !argument.contains('"'))
    {
        *argument = format!("\"{argument}\"");
        draft.note("an argument with a space reached the script inside double quotes, and still does");
    }
    let words: Vec<String> = arguments.iter().map(|argument| shell_word(argument)).collect();
    draft.job.command = Some(Box::new(Command::Shell(format!("exec {} {SCRIPT_CONTEXT}", words.join(" ")))));
    draft.job.env.insert("CONTEXT_HEAD", &context.head(false));
    // The script sees an item's parameter only inside the JSON, so it is kept ready for that.
    context.set_shard_params(draft, |text| gson(text, false));
    Ok(())
}

fn http(draft: &mut Draft, config: &mut Config, context: &Context, uri: &str) -> Result<(), String> {
    let method = config.take("props.http.method")?.ok_or("an HTTP job needs `http.method`")?.to_uppercase();
    let method = serde_json::from_value(method.into()).map_err(|_| "`http.method` is not an HTTP method")?;
    let has_body = matches!(method, Method::Post | Method::Put | Method::Delete);
    let body = config.take("props.http.data")?.filter(|_| has_body);
    let usual_type = (method == Method::Post).then(|| "application/x-www-form-urlencoded".to_owned());
    let content_type = config.take("props.http.content.type")?.or(usual_type);
    let tail = if context.items.is_empty() { "" } else { HTTP_CONTEXT_TAIL };
    let headers = content_type.map(|content_type| ("Content-Type", literal(&content_type))).into_iter();
    let headers = headers.chain([("shardingContext", format!("{}{tail}}}", context.head(true)))]).collect();
    draft.job.http = Some(Box::new(Http { url: literal(uri), method, headers, body }));
    context.set_shard_params(draft, |text| gson(text, true));
    if (1..context.shards as usize).contains(&context.items.len()) {
        draft.note("items with no parameter get an empty `shardingParameter`, where they had none");
    }
    let connect = config.number("props.http.connect.timeout.milliseconds")?.unwrap_or(3000);
    let read = config.number("props.http.read.timeout.milliseconds")?.unwrap_or(5000);
    draft.job.timeout = (read > 0).then(|| Span::from_millis(u64::from(connect) + u64::from(read)));
    draft.note(
        "a status of 400 or above now fails the run, and the connect and read timeouts are one `timeout`",
    );
    Ok(())
}
