//! One ElasticJob configuration as a job.
//!
//! In every format read here, a flag that is left out is false, whatever the Java builders' defaults are.

use std::collections::BTreeMap;

use sched_core::job::{Overlap, Route, Shards};
use sched_core::limits;

use super::action::{self, Context};
use super::config::Config;
use crate::import::collector::{Draft, Import};
use crate::import::expression::{Dialect, set_cron};

/// Settings of ElasticJob's own machinery, which need no counterpart.
const NOT_NEEDED: [&str; 9] = [
    "jobname",
    "overwrite",
    "jobbootstrapbeanname",
    "maxtimediffseconds",
    "reconcileintervalminutes",
    "monitorport",
    "jobexecutorservicehandlertype",
    "jobexecutorthreadpoolsizeprovidertype",
    "jobextraconfigurations",
];

pub fn translate(
    name: &str,
    app: Option<&str>,
    mut config: Config,
    import: &Import,
) -> Result<Draft, String> {
    let mut draft = import.draft(name);
    let job = &mut draft.job;
    if let Some(app) = app.filter(|app| !app.is_empty()) {
        job.app = app.into();
    }
    job.description = config.take("description")?.map(Box::new);
    job.labels = config.take("label")?.map(|label| ("label", label)).into_iter().collect();
    job.paused = config.flag("disabled")?.then_some(true);
    if let Some(zone) = config.take("timezone")? {
        job.timezone = zone.parse()?;
    }
    // ElasticJob's `misfire` is about instants that come while a run is open.
    job.overlap = if config.flag("misfire")? { Overlap::Queue } else { Overlap::Skip };
    if let Some(cron) = config.take("cron")? {
        set_cron(&mut draft, &cron, Dialect::Quartz);
    }
    let shards = config.number("shardingtotalcount")?.filter(|count| (1..=limits::SHARDS).contains(count));
    let shards = shards.ok_or_else(|| format!("shardingTotalCount must be from 1 to {}", limits::SHARDS))?;
    draft.job.shards = Shards::Count(shards);
    let items =
        item_parameters(&config.take("shardingitemparameters")?.unwrap_or_default(), shards, &mut draft)?;
    let context =
        Context { name, shards, items, parameter: config.take("jobparameter")?.unwrap_or_default() };

    let old_type = config.take("jobtype")?;
    let (failover, monitored) = (config.flag("failover")?, config.flag("monitorexecution")?);
    // Only 2.x has `jobType`. Since 3.0, only items that are marked as running fail over.
    draft.job.failover = failover && (monitored || old_type.is_some());
    if failover && !draft.job.failover {
        draft.note("`failover` did nothing without `monitorExecution`, so it is off");
    }
    action::set(&mut draft, &mut config, &context, old_type, import.options.keep_secrets)?;
    set_route(&mut draft, &mut config)?;
    report_the_rest(&mut draft, config)?;
    Ok(draft)
}

/// Reads `0=a,1=b` as ElasticJob does, whose splits drop empty pieces at the end.
fn item_parameters(text: &str, shards: u32, draft: &mut Draft) -> Result<BTreeMap<u32, String>, String> {
    let mut items = BTreeMap::new();
    let text = text.trim_end_matches(',');
    for entry in text.split(',').filter(|_| !text.is_empty()) {
        let pieces: Vec<&str> = entry.trim().trim_end_matches('=').split('=').map(str::trim).collect();
        let (&[_, parameter], Some(Ok(item))) = (&pieces[..], pieces.first().map(|item| item.parse::<i64>()))
        else {
            return Err(
                "shardingItemParameters is not of the form `0=a,1=b`, so ElasticJob failed each firing"
                    .to_owned(),
            );
        };
        match u32::try_from(item).ok().filter(|item| *item < shards) {
            Some(item) => _ = items.insert(item, parameter.to_owned()),
            None => draft.note(format!("the parameter of item {item} is left out, as there is no such item")),
        }
    }
    Ok(items)
}

fn set_route(draft: &mut Draft, config: &mut Config) -> Result<(), String> {
    let strategy = config
        .take("jobshardingstrategytype")?
        .or(config.take("jobshardingstrategyclass")?)
        .unwrap_or_default();
    draft.job.route = match strategy.rsplit('.').next().unwrap_or_default().to_uppercase().as_str() {
        "" | "AVG_ALLOCATION" | "AVERAGEALLOCATIONJOBSHARDINGSTRATEGY" => Route::Average,
        "ODEVITY" | "ODEVITYSORTBYNAMEJOBSHARDINGSTRATEGY" => Route::Odevity,
        "ROUND_ROBIN" | "ROTATESERVERBYNAMEJOBSHARDINGSTRATEGY" => Route::Rotate,
        "SINGLE_SHARDING_BALANCE" => Route::RoundRobin,
        _ => {
            draft.note(format!("the sharding strategy {strategy} is your own; `average` stands in for it"));
            Route::Average
        }
    };
    if config.flag("staticsharding")? {
        draft.note("`staticSharding` is not kept: shards follow the workers that are live at each run");
    }
    Ok(())
}

fn report_the_rest(draft: &mut Draft, mut config: Config) -> Result<(), String> {
    match config.take("joberrorhandlertype")?.unwrap_or_default().to_uppercase().as_str() {
        "" | "LOG" | "THROW" | "IGNORE" => {}
        "EMAIL" => {
            let addresses = ["to", "cc", "bcc"].map(|field| config.take_all(&format!("props.email.{field}")));
            draft.mail_to = addresses.concat().join(",");
            draft.note("the mail server's settings and password are not copied");
        }
        "DINGTALK" => draft.note("its DingTalk webhook and secret are not copied: add a `dingtalk` channel"),
        "WECHAT" => draft.note("its WeChat webhook is not copied: add a `wecom` channel"),
        other => draft.note(format!("the error handler {other} is your own; failures now raise alerts")),
    }
    let listeners = config.take_all("joblistenertypes");
    if !listeners.is_empty() {
        draft.note(format!(
            "listeners ({}) are not run: use the worker library's hooks, or `steps`",
            listeners.join(", ")
        ));
    }
    for class in
        config.take_all("jobproperties").into_iter().filter(|class| !class.starts_with("com.dangdang."))
    {
        draft.note(format!("the handler class {class} is not run"));
    }
    for key in NOT_NEEDED.into_iter().chain(["props.email", "props.dingtalk", "props.wechat"]) {
        config.take_all(key);
    }
    let leftovers = config.leftovers();
    if !leftovers.is_empty() {
        draft.note(format!("these settings are left out: {}", leftovers.join(", ")));
    }
    draft.notes.append(&mut config.notes);
    Ok(())
}
