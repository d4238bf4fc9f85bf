//! The `command` and `script` actions.
//!
//! The worker does not start a command itself. It starts a `supervisor`, hands it a plan, and keeps it told of the
//! lease; so the command is stopped on time even if the worker is frozen or killed. This is the worker's side.

mod control;
mod downloads;
mod plan;
mod supervisor;
mod tree;
mod tripwire;
mod user;

use std::io;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use sched_core::job::JobSpec;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, Command};

use self::control::Control;
pub(super) use self::downloads::Downloads;
use self::plan::{Instruction, Plan, Verdict};
pub use self::supervisor::supervise_if_asked;
use self::user::User;
use super::Executor;
use super::variables::Variables;
use crate::attempt::Attempt;
use crate::protocol::{Ending, StopReason};

/// How often the supervisor is told of a renewed lease.
const RENEWAL_INTERVAL: Duration = Duration::from_millis(50);
/// How long the pipes may stay open after the supervisor has gone. Only a stranger that was passed one keeps it.
const PIPE_WAIT: Duration = Duration::from_secs(2);
/// How much of the end of the output is kept, to give its last line as the reason for a failure.
const LAST_WORDS_BYTES: usize = 300;

/// What would fail every command of a worker that has these users.
pub(super) fn mistake(users: &[String]) -> Option<String> {
    if !supervisor::can_supervise() {
        return Some("to run commands, call `sched_client::supervise_if_asked()` first in `main`".into());
    }
    users.iter().find_map(|name| User::choose(Some(name), users).err())
}

pub(super) async fn run(
    executor: &Executor,
    attempt: &Attempt,
    job: &JobSpec,
    variables: &Variables<'_>,
) -> Result<Ending, String> {
    let prepare = Plan::prepare(executor, attempt, job, variables);
    let Ok(prepared) = attempt.until_cancelled(prepare).await else { return Ok(Ending::NotStarted) };
    let (plan, _folder) = prepared?;
    supervise(plan, attempt).await.map_err(|error| format!("the command could not be supervised: {error}"))
}

async fn supervise(plan: Plan, attempt: &Attempt) -> io::Result<Ending> {
    let (mut control, keep_open) = Control::open(&plan.control())?;
    // This path still leads to the running program after an upgrade has replaced its file.
    let mut supervisor = Command::new("/proc/self/exe")
        .arg0(supervisor::NAME)
        .arg(supervisor::ARGUMENT)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (instructions, output) =
        supervisor.stdin.take().zip(supervisor.stderr.take()).expect("both are piped");
    let mut last_words = Vec::new();
    let verdict = {
        let listen =
            async { tokio::join!(copy_output(output, attempt, &mut last_words), control.listen(attempt)) };
        let mut listen = std::pin::pin!(futures_util::future::maybe_done(listen));
        let attend = async {
            _ = tokio::join!(instruct(instructions, plan, attempt), &mut listen);
            std::future::pending().await
        };
        let verdict = tokio::select! {
            verdict = verdict_of(supervisor) => verdict?,
            never = attend => never,
        };
        drop(keep_open);
        _ = tokio::time::timeout(PIPE_WAIT, listen).await;
        verdict
    };
    control.send_last_checkpoint(attempt);
    Ok(match verdict {
        Verdict::Succeeded => control.success(),
        Verdict::NotStarted => Ending::NotStarted,
        Verdict::Stopped => Ending::Interrupted,
        Verdict::Failed(reason) => {
            let last_words = String::from_utf8_lossy(&last_words);
            match last_words.trim().rsplit(['\n', '\r']).next() {
                Some(line) if !line.is_empty() => Ending::Failed(format!("{reason}: {line}")),
                _ => Ending::Failed(reason),
            }
        }
    })
}

/// Sends the plan, then each renewal of the lease and any signal to stop, for as long as the supervisor reads.
async fn instruct(mut pipe: ChildStdin, plan: Plan, attempt: &Attempt) -> io::Result<()> {
    let mut lease_until = attempt.instance().lease_until();
    pipe.write_all(&plan::line(&(plan, lease_until.0))).await?;
    let mut told = None;
    loop {
        tokio::select! {
            _ = attempt.cancelled(), if told.is_none() => {}
            () = tokio::time::sleep(RENEWAL_INTERVAL) => {}
        }
        if attempt.instance().lease_until() > lease_until {
            lease_until = attempt.instance().lease_until();
            pipe.write_all(&plan::line(&Instruction::LeaseUntil(lease_until.0))).await?;
        }
        if let Some(reason) = attempt.stop_reason().filter(|reason| told != Some(*reason)) {
            told = Some(reason);
            pipe.write_all(&plan::line(&Instruction::Stop { lease_lost: reason == StopReason::LeaseLost }))
                .await?;
        }
    }
}

async fn copy_output(mut pipe: ChildStderr, attempt: &Attempt, last_words: &mut Vec<u8>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        attempt.write_output(&buffer[..length]);
        last_words.extend_from_slice(&buffer[length.saturating_sub(LAST_WORDS_BYTES)..length]);
        last_words.drain(..last_words.len().saturating_sub(LAST_WORDS_BYTES));
    }
}

async fn verdict_of(mut supervisor: Child) -> io::Result<Verdict> {
    let mut text = Vec::new();
    supervisor.stdout.take().expect("it is piped").read_to_end(&mut text).await?;
    let verdict = serde_json::from_slice(&text);
    // Done before the supervisor is reaped, while its id, which names the session, cannot have been reused.
    if let (Err(_), Some(session)) = (&verdict, supervisor.id().and_then(|id| Pid::from_raw(id as i32))) {
        while tree::signal(&tree::session(session), Signal::KILL) > 0 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
    let status = supervisor.wait().await?;
    Ok(verdict.unwrap_or_else(|_| Verdict::Failed(format!("the command's supervisor ended with {status}"))))
}
