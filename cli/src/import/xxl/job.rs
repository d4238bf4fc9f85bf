//! One row of `xxl_job_info` as a job.

use sched_core::job::{Misfire, Overlap, Params, Retry, Route, Script, Shards};
use sched_core::limits;
use sched_core::time::Span;
use serde_json::json;

use super::rows::Row;
use crate::import::collector::{Draft, Import};
use crate::import::expression::{Dialect, set_cron};
use crate::import::words::{name_part, shell_word};

/// How late XXL-JOB still fires without calling it a misfire.
const TOLERANCE: Span = Span::from_secs(5);
/// How often XXL-JOB looks for runs to retry.
const RETRY_SCAN: Span = Span::from_secs(10);

pub struct Source<'a> {
    pub id: u64,
    pub row: &'a Row,
    pub group: Option<&'a Row>,
    pub is_child: bool,
}

impl Source<'_> {
    fn word(&self, column: &str) -> String {
        self.row.text(column).to_ascii_uppercase()
    }

    pub fn translate(&self, glue_scripts: bool, import: &Import) -> Result<Draft, String> {
        let (row, glue_type) = (self.row, self.word("gluetype"));
        let is_bean = matches!(glue_type.as_str(), "" | "BEAN");
        let stem = name_part(&if is_bean {
            row.text("executorhandler").to_owned()
        } else {
            glue_type.to_lowercase()
        });
        let mut draft = import.draft(&format!("{stem}-{}", self.id));
        let job = &mut draft.job;
        let description = [row.text("jobdesc"), row.text("name")].into_iter().find(|text| !text.is_empty());
        job.description = description.map(|text| Box::new(text.to_owned()));
        job.labels =
            [("author", row.text("author"))].into_iter().filter(|(_, name)| !name.is_empty()).collect();
        // An executor cannot be fenced, and may be running long after it seems lost.
        job.failover = false;
        let param = row.raw("executorparam");
        if is_bean {
            job.handler = Some(row.text("executorhandler").into());
            job.params = Some(Params::literal(&json!({"executor_param": param})));
        } else if glue_scripts && glue_type == "GLUE_SHELL" {
            let arguments = format!("set -- {} \"$SCHED_SHARD\" \"$SCHED_SHARDS\"\n", shell_word(param));
            job.script = Some(Box::new(Script {
                interpreter: "bash".into(),
                source: arguments + row.raw("gluesource"),
            }));
            draft.note("it is now a script for `schedctl worker run`, with the same three arguments");
        } else {
            job.handler = Some("glue".into());
            let params = json!({"executor_param": param, "glue_type": glue_type, "glue_source": row.raw("gluesource")});
            job.params = Some(Params::literal(&params));
        }
        draft.mail_to = row.text("alarmemail").to_owned();
        self.set_app(&mut draft, import)?;
        self.set_schedule(&mut draft)?;
        self.set_route(&mut draft)?;
        self.set_policies(&mut draft)?;
        Ok(draft)
    }

    fn set_app(&self, draft: &mut Draft, import: &Import) -> Result<(), String> {
        match self.group {
            Some(group) => {
                draft.job.app = group.text("appname").into();
                if group.number("addresstype")? == 1 {
                    draft.note("its group listed executors by hand; now it runs on those that register with the bridge");
                }
            }
            None if import.options.app.is_some() => {}
            None => {
                return Err(format!(
                    "its group `{}` is not in these files; add it, or give --app",
                    self.row.text("jobgroup")
                ));
            }
        }
        Ok(())
    }

    fn set_schedule(&self, draft: &mut Draft) -> Result<(), String> {
        let (old_cron, kind) = (self.row.text("jobcron"), self.word("scheduletype"));
        match kind.as_str() {
            "" if !old_cron.is_empty() => set_cron(draft, old_cron, Dialect::Quartz),
            "CRON" => set_cron(draft, self.row.text("scheduleconf"), Dialect::Quartz),
            "FIX_RATE" => draft.job.every = Some(Span::from_secs(self.row.number("scheduleconf")?)),
            "NONE" => {}
            _ => return Err(format!("schedule type `{kind}` is not NONE, CRON or FIX_RATE")),
        }
        draft.job.misfire_after = TOLERANCE;
        draft.job.misfire = match self.word("misfirestrategy").as_str() {
            "" | "DO_NOTHING" => Misfire::Skip,
            "FIRE_ONCE_NOW" => Misfire::Once,
            other => return Err(format!("misfire strategy `{other}` is not DO_NOTHING or FIRE_ONCE_NOW")),
        };
        let is_stopped = match self.word("triggerstatus").as_str() {
            "TRUE" | "FALSE" => self.word("triggerstatus") == "FALSE",
            _ => self.row.number("triggerstatus")? == 0,
        };
        let job = &mut draft.job;
        match (is_stopped, self.is_child) {
            (true, false) => job.paused = Some(true),
            (true, true) if job.has_schedule() => {
                let schedule = job.cron.take().map(|cron| format!("cron: {cron}"));
                let schedule =
                    schedule.or(job.every.take().map(|every| format!("every: {every}"))).unwrap_or_default();
                draft.note(format!(
                    "it is stopped but still fires from its parent, which a paused job would not; \
                     so it is not paused, and its schedule (`{schedule}`) is left out"
                ));
            }
            _ => {}
        }
        Ok(())
    }

    fn set_route(&self, draft: &mut Draft) -> Result<(), String> {
        draft.job.route = match self.word("executorroutestrategy").as_str() {
            "FIRST" | "FAILOVER" => Route::First,
            "LAST" => Route::Last,
            "ROUND" => Route::RoundRobin,
            "RANDOM" => Route::Random,
            "LEAST_FREQUENTLY_USED" => Route::LeastUsed,
            "LEAST_RECENTLY_USED" => Route::LeastRecent,
            "CONSISTENT_HASH" => {
                draft.note("`sticky` keeps it on one executor, but not necessarily the one that it had");
                Route::Sticky
            }
            "BUSYOVER" => {
                draft.note("`first` passes over an executor that is full, not one that is running this job");
                Route::First
            }
            "SHARDING_BROADCAST" => {
                draft.job.shards = Shards::All;
                Route::Balanced
            }
            other => return Err(format!("route strategy `{other}` is not one of XXL-JOB's own")),
        };
        Ok(())
    }

    fn set_policies(&self, draft: &mut Draft) -> Result<(), String> {
        draft.job.overlap = match self.word("executorblockstrategy").as_str() {
            "DISCARD_LATER" => Overlap::Skip,
            "COVER_EARLY" => Overlap::Replace,
            // Executors take any other word for this one.
            _ => Overlap::Queue,
        };
        // XXL-JOB takes a negative number, like zero, for none.
        let count =
            |column| if self.row.text(column).starts_with('-') { Ok(0) } else { self.row.number(column) };
        let (timeout, retries) = (count("executortimeout")?, count("executorfailretrycount")?);
        draft.job.timeout = (timeout > 0).then(|| Span::from_secs(timeout));
        let max = retries.min(limits::RETRIES.into()) as u32;
        if u64::from(max) < retries {
            draft.note(format!("its {retries} retries are cut to the limit of {max}"));
        }
        let retry = Retry { max, backoff: RETRY_SCAN, max_backoff: RETRY_SCAN, until_next_fire: false };
        draft.job.retry = (max > 0).then(|| Box::new(retry));
        Ok(())
    }
}
