//! One attempt on an executor: send the run once, copy its log, and wait for its callback.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sched_client::{Attempt, Declined, Ending, HandlerResult, Interrupted, Reporter, StopReason};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::callbacks::{Callbacks, Delivery};
use super::executor::{CallError, Executor};

/// How often a running attempt's log is read, and the executor asked whether it still has the run.
const POLL: Duration = Duration::from_secs(2);
/// Tries at connecting, a second apart, before the attempt goes back and the executor counts as gone.
const CONNECTS: u32 = 3;
/// How long a killed run may take to call back. One that was only queued may never do so.
const KILL_WAIT: Duration = Duration::from_secs(4);
/// How long the end of the log may hold up the result.
const LAST_LOG_WAIT: Duration = Duration::from_secs(5);

pub(super) struct Dispatcher {
    pub executor: Executor,
    pub callbacks: Arc<Callbacks>,
    pub job_ids: Arc<JobIds>,
    pub reporter: Reporter,
    /// How long the executor may neither own up to a run nor call back, before the attempt is lost.
    pub patience: Duration,
    pub unreachable: CancellationToken,
}

/// The job ids in use, each with its executor's address.
///
/// An executor runs one attempt of a job id at a time, and can kill only all of them together. So a job's id is a
/// hash of its name, and attempts that share an executor take the ids after it.
#[derive(Default)]
pub(super) struct JobIds(Mutex<HashSet<(String, i32)>>);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Params {
    executor_param: Value,
    glue_type: Option<String>,
    glue_source: String,
}

/// An attempt's place on its executor, which is given up when this is dropped.
struct Run<'a> {
    dispatcher: &'a Dispatcher,
    attempt: &'a Attempt,
    job_id: i32,
    /// It picks the folder of the executor's log.
    log_time: i64,
    next_line: i64,
}

impl Dispatcher {
    pub async fn dispatch(self: Arc<Self>, attempt: Attempt) -> HandlerResult {
        let mut callback = self.callbacks.expect(attempt.fence());
        let mut run = Run::new(&self, &attempt);
        run.send().await?;
        let delivery = tokio::select! {
            biased;
            delivery = &mut callback => delivery.ok(),
            reason = attempt.cancelled() => match reason {
                // The run goes on without the bridge, and its callback may yet reach the next one.
                StopReason::Shutdown => None,
                _ => return run.kill(callback).await,
            },
            () = run.follow() => None,
        };
        callback.close();
        let delivery = delivery.or_else(|| callback.try_recv().ok()).ok_or(Interrupted)?;
        run.finish_log(&delivery.message).await;
        // The executor forgets a result once it is answered, so the answer waits until the cluster has it.
        self.reporter.report(attempt.fence(), delivery.ending.clone()).await;
        match delivery.ending {
            Ending::Failed(reason) => Err(reason.into()),
            _ => Ok(()),
        }
    }
}

impl<'a> Run<'a> {
    fn new(dispatcher: &'a Dispatcher, attempt: &'a Attempt) -> Run<'a> {
        let (first, mut in_use) = (1 + (hash(attempt.job()) % (1 << 30)) as i32, dispatcher.job_ids.0.lock());
        let job_id = (first..).find(|&id| in_use.insert((dispatcher.executor.address.clone(), id)));
        let (job_id, log_time) = (job_id.expect("slots are few"), jiff::Timestamp::now().as_millisecond());
        Run { dispatcher, attempt, job_id, log_time, next_line: 1 }
    }

    /// Returns once the executor has the run, or may have it.
    async fn send(&self) -> HandlerResult {
        let (executor, request) = (&self.dispatcher.executor, self.request()?);
        for _ in 0..CONNECTS {
            self.attempt.check().map_err(|_| Declined)?;
            match executor.run(&request).await {
                Ok(()) => return Ok(()),
                Err(CallError::Refused(reason)) => {
                    return Err(format!("the executor refused the run: {reason}").into());
                }
                Err(CallError::Unanswered(reason)) => {
                    self.attempt.log(format!(
                        "the executor did not confirm the run ({reason}); waiting for its result"
                    ));
                    return Ok(());
                }
                Err(CallError::Unreachable(_)) => sleep(Duration::from_secs(1)).await,
            }
        }
        tracing::warn!(
            executor.address,
            "an executor cannot be reached; it gets no work until it registers again"
        );
        self.dispatcher.unreachable.cancel();
        Err(Declined.into())
    }

    fn request(&self) -> HandlerResult<Value> {
        let Params { executor_param, glue_type, glue_source } = self.attempt.params()?;
        let executor_param = match executor_param {
            Value::Null => String::new(),
            Value::String(text) => text,
            other => other.to_string(),
        };
        Ok(json!({
            "jobId": self.job_id,
            "executorHandler": self.attempt.handler(),
            "executorParams": executor_param,
            // Overlap and timeouts are the cluster's business. This queues only behind a run of an earlier bridge.
            "executorBlockStrategy": "SERIAL_EXECUTION",
            "executorTimeout": 0,
            "logId": self.attempt.fence(),
            "logDateTime": self.log_time,
            "glueType": glue_type.as_deref().unwrap_or("BEAN"),
            // Executors keep a source for as long as this stays the same.
            "glueUpdatetime": hash(&glue_source) >> 24,
            "glueSource": glue_source,
            "broadcastIndex": self.attempt.shard(),
            "broadcastTotal": self.attempt.shards(),
        }))
    }

    /// Copies the log until the executor seems to have lost the run, as it does when it restarts.
    async fn follow(&mut self) {
        let mut seen = Instant::now();
        while seen.elapsed() < self.dispatcher.patience {
            sleep(POLL).await;
            self.copy_log().await;
            if self.dispatcher.executor.is_busy(self.job_id).await == Some(true) {
                seen = Instant::now();
            }
        }
        self.attempt.log("the executor no longer has this run, and has not given its result");
    }

    /// Whatever a killed run reports, it counts as stopped: some executors call that a success.
    async fn kill(&mut self, callback: oneshot::Receiver<Delivery>) -> HandlerResult {
        let (executor, job_id) = (&self.dispatcher.executor, self.job_id);
        let until_idle = async {
            loop {
                let killed = executor.kill(job_id).await.is_ok();
                sleep(KILL_WAIT).await;
                if killed && executor.is_busy(job_id).await == Some(false) {
                    return;
                }
            }
        };
        let message = tokio::select! {
            Ok(delivery) = callback => delivery.message,
            _ = timeout(self.dispatcher.patience, until_idle) => String::new(),
        };
        self.finish_log(&message).await;
        Err(Interrupted.into())
    }

    async fn copy_log(&mut self) {
        let (executor, fence) = (&self.dispatcher.executor, self.attempt.fence());
        while let Some((text, last_line)) = executor.log(fence, self.log_time, self.next_line).await {
            self.attempt.log(text.trim_end_matches('\n'));
            self.next_line = last_line.saturating_add(1);
        }
    }

    async fn finish_log(&mut self, message: &str) {
        _ = timeout(LAST_LOG_WAIT, self.copy_log()).await;
        if !message.is_empty() {
            self.attempt.log(message);
        }
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.dispatcher.callbacks.forget(self.attempt.fence());
        self.dispatcher.job_ids.0.lock().remove(&(self.dispatcher.executor.address.clone(), self.job_id));
    }
}

fn hash(text: &str) -> u64 {
    Sha256::digest(text).iter().take(8).fold(0, |hash, &byte| hash << 8 | u64::from(byte))
}
