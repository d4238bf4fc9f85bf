//! Declaring a job in code: `JobSpec::new("backup").cron("0 3 * * *").handler("backup").shards(4)`.
//!
//! Each method sets the field of its name and checks nothing; [`JobSpec::validate`] does, as for a file. Fields
//! with no method here are public.

use std::sync::Arc;
use std::time::Duration;

use super::action::{Command, Step};
use super::params::Params;
use super::policy::{After, Keep, Misfire, OnLeaseLoss, OnTimeout, Overlap, Retry, Route, Shards};
use super::spec::JobSpec;
use super::zone::Zone;
use crate::time::WallTime;

macro_rules! setters {
    ($($method:ident($value:ident: $type:ty) => $field:ident = $set:expr;)+) => {
        impl JobSpec {$(
            #[doc = concat!("Sets `", stringify!($field), "`.")]
            #[must_use]
            pub fn $method(mut self, $value: $type) -> JobSpec {
                self.$field = $set;
                self
            }
        )+}
    };
}

fn parents(any: bool, names: impl IntoIterator<Item = impl Into<Arc<str>>>) -> Option<Box<After>> {
    Some(Box::new(After { any, parents: names.into_iter().map(Into::into).collect() }))
}

setters! {
    namespace(name: impl Into<Arc<str>>) => namespace = name.into();
    app(name: impl Into<Arc<str>>) => app = name.into();
    description(text: impl Into<String>) => description = Some(Box::new(text.into()));
    paused(paused: bool) => paused = Some(paused);
    cron(expression: impl Into<Arc<str>>) => cron = Some(expression.into());
    every(period: impl Into<Duration>) => every = Some(period.into().into());
    delay(pause: impl Into<Duration>) => delay = Some(pause.into().into());
    at(time: impl Into<WallTime>) => at = Some(Box::new(time.into()));
    on_event(event: impl Into<Arc<str>>) => on_event = Some(event.into());
    after(all: impl IntoIterator<Item = impl Into<Arc<str>>>) => after = parents(false, all);
    after_any(any: impl IntoIterator<Item = impl Into<Arc<str>>>) => after = parents(true, any);
    timezone(name: &str) => timezone = Zone::named(name);
    starts(time: impl Into<WallTime>) => starts = Some(Box::new(time.into()));
    ends(time: impl Into<WallTime>) => ends = Some(Box::new(time.into()));
    calendar(name: impl Into<Arc<str>>) => calendar = Some(name.into());
    spread(most: impl Into<Duration>) => spread = Some(most.into().into());
    handler(name: impl Into<Arc<str>>) => handler = Some(name.into());
    command(line: impl Into<String>) => command = Some(Box::new(Command::Shell(line.into())));
    shards(count: u32) => shards = Shards::Count(count);
    shard_params(params: impl IntoIterator<Item = impl Into<Box<str>>>)
        => shard_params = Some(Box::new(params.into_iter().collect()));
    params(object: impl Into<Params>) => params = Some(object.into());
    route(route: Route) => route = route;
    priority(priority: i32) => priority = priority;
    overlap(policy: Overlap) => overlap = policy;
    max_runs(count: u16) => max_runs = Some(count);
    misfire(policy: Misfire) => misfire = policy;
    misfire_after(lateness: impl Into<Duration>) => misfire_after = lateness.into().into();
    start_within(wait: impl Into<Duration>) => start_within = Some(wait.into().into());
    retry(policy: Retry) => retry = Some(Box::new(policy));
    retries(max: u32) => retry = Some(Box::new(Retry { max, ..Retry::default() }));
    timeout(limit: impl Into<Duration>) => timeout = Some(limit.into().into());
    on_timeout(policy: OnTimeout) => on_timeout = policy;
    failover(failover: bool) => failover = failover;
    on_lease_loss(policy: OnLeaseLoss) => on_lease_loss = policy;
    history(keep: Keep) => history = keep;
}

impl JobSpec {
    /// Sets `shards: all`.
    #[must_use]
    pub fn on_all_workers(mut self) -> JobSpec {
        self.shards = Shards::All;
        self
    }

    /// Adds one of `labels`.
    #[must_use]
    pub fn label(mut self, key: &str, value: &str) -> JobSpec {
        self.labels.insert(key, value);
        self
    }

    /// Adds one of `requires`.
    #[must_use]
    pub fn requires(mut self, key: &str, value: &str) -> JobSpec {
        self.requires.get_or_insert_default().insert(key.to_owned(), value.to_owned());
        self
    }

    /// Adds a step that calls a handler.
    #[must_use]
    pub fn step(mut self, handler: impl Into<Arc<str>>) -> JobSpec {
        self.steps.get_or_insert_default().push(Step { handler: Some(handler.into()), ..Step::default() });
        self
    }
}
