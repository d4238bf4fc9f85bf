//! The small process that stands between a worker and one command.
//!
//! It is the worker's own program, run again. As a subreaper it adopts whatever the command leaves behind, so
//! neither `setsid` nor a double fork escapes it, and it ends only when it has no descendant left. It stops them all
//! when the worker says so, when the lease ends without word from the worker, or at once when the worker's pipe
//! closes. It has a session of its own, so a signal to the worker's terminal or group does not reach it.
//!
//! Its standard input brings the plan and instructions, its standard output takes the verdict, and its standard
//! error is the command's output.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{self, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{self as unix, Pid, Signal, WaitOptions, WaitStatus};
use sched_core::time::{MonoTime, Span};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};

use super::plan::{self, Instruction, Plan, Verdict};
use super::tree;
use super::tripwire::Tripwire;
use crate::clock;

/// Unlike the worker's name, so that killing workers by name leaves their supervisors to clean up.
pub(super) const NAME: &str = "sched-supervise";
pub(super) const ARGUMENT: &str = "--supervise-one-command";
/// How often memory is weighed, and the longest that a suspend can go unnoticed.
const TICK: Span = Span::from_millis(100);
/// How long processes may outlast the command's main one, so that a `tee` can finish writing.
const LINGER: Span = Span::from_millis(500);

static ASKED: AtomicBool = AtomicBool::new(false);

/// Call this first in the `main` of a program that runs commands, before any runtime or thread is started.
///
/// A worker runs its own program again to supervise each command. In such a process this never returns; in any
/// other it does nothing.
pub fn supervise_if_asked() {
    ASKED.store(true, Ordering::Relaxed);
    if std::env::args_os().nth(1).is_none_or(|argument| argument != ARGUMENT) {
        return;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let verdict = runtime.and_then(|runtime| runtime.block_on(supervise()));
    let verdict = verdict.unwrap_or_else(|error| Verdict::Failed(error.to_string()));
    // This fails only when the worker has gone, and then nobody needs it.
    _ = io::stdout().write_all(&plan::line(&verdict));
    process::exit(0);
}

pub(super) fn can_supervise() -> bool {
    ASKED.load(Ordering::Relaxed)
}

struct Watch {
    plan: Plan,
    main: Pid,
    /// None for a command that may outlive the lease.
    lease_until: Option<MonoTime>,
    /// Set by whatever comes first: the end of the main process, or a reason to stop it.
    verdict: Option<Verdict>,
    terminate_at: Option<MonoTime>,
    terminated: bool,
    kill_at: Option<MonoTime>,
    weigh_at: MonoTime,
    _tripwire: Tripwire,
}

async fn supervise() -> io::Result<Verdict> {
    unix::setsid()?;
    unix::set_child_subreaper(Some(unix::getpid()))?;
    rustix::thread::set_name(&std::ffi::CString::new(NAME)?)?;
    // A service manager may signal every process of the unit. Draining is the worker's business, so these are
    // caught and dropped; ignoring them outright would pass to the command.
    let _caught = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let mut children = signal(SignalKind::child())?;
    let pipe = pipe::Receiver::from_owned_fd(io::stdin().as_fd().try_clone_to_owned()?)?;
    let mut lines = BufReader::new(pipe).lines();
    let Some(first) = lines.next_line().await? else { return Ok(Verdict::NotStarted) };
    let (plan, lease_until): (Plan, u64) = serde_json::from_str(&first)?;
    if clock::now() >= MonoTime(lease_until) {
        return Ok(Verdict::NotStarted);
    }
    let mut watch = Watch::start(plan, MonoTime(lease_until))?;
    let mut worker_lives = true;
    while watch.reap() {
        tokio::select! {
            biased;
            line = lines.next_line(), if worker_lives => {
                let instruction = line.ok().flatten().and_then(|line| serde_json::from_str(&line).ok());
                worker_lives = instruction.is_some();
                watch.hear(instruction);
            }
            _ = children.recv() => {}
            () = tokio::time::sleep(watch.time_to_sleep()) => {}
        }
        watch.enforce();
    }
    if !worker_lives {
        _ = fs::remove_dir_all(&watch.plan.folder);
    }
    Ok(watch.verdict.unwrap_or(Verdict::Stopped))
}

impl Watch {
    fn start(plan: Plan, lease_until: MonoTime) -> io::Result<Watch> {
        let (program, arguments) =
            plan.words.split_first().ok_or(io::Error::other("the command is empty"))?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&plan.env).stdout(io::stderr());
        command
            .stdin(plan.stdin.as_ref().map_or(Ok(Stdio::null()), |path| File::open(path).map(Stdio::from))?);
        // A group of its own, so that a script's `kill 0` spares the supervisor.
        command.process_group(0);
        if let Some(workdir) = &plan.workdir {
            command.current_dir(workdir);
        }
        let become_user = plan.user.as_ref().map(|user| user.becoming());
        let tripwire = Tripwire::new()?;
        let aim = tripwire.aiming();
        let before_exec = move || {
            aim()?;
            become_user.as_ref().map_or(Ok(()), |become_user| become_user())?;
            // Last, since a change of user clears it. It covers a main process that has left its group.
            Ok(unix::set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        // SAFETY: between fork and exec the closure makes only system calls, and allocates nothing.
        let child = unsafe { command.pre_exec(before_exec) }.spawn();
        let child = child.map_err(|error| io::Error::other(format!("cannot start {program:?}: {error}")))?;
        Ok(Watch {
            main: Pid::from_child(&child),
            lease_until: (!plan.outlives_lease).then_some(lease_until),
            plan,
            verdict: None,
            terminate_at: None,
            terminated: false,
            kill_at: None,
            weigh_at: MonoTime(0),
            _tripwire: tripwire,
        })
    }

    /// Takes an instruction, or none for the end of the worker.
    fn hear(&mut self, instruction: Option<Instruction>) {
        let grace_ms = match instruction {
            Some(Instruction::LeaseUntil(until)) => {
                return self.lease_until = self.lease_until.map(|_| MonoTime(until));
            }
            Some(Instruction::Stop { lease_lost: true }) => self.plan.lease_grace_ms,
            Some(Instruction::Stop { lease_lost: false }) => self.plan.cancel_grace_ms,
            None => 0,
        };
        self.stop(Verdict::Stopped, clock::now(), grace_ms);
    }

    /// Arranges SIGTERM for `at` and SIGKILL for `grace_ms` later, unless either is due sooner already.
    fn stop(&mut self, verdict: Verdict, at: MonoTime, grace_ms: u64) {
        // A command that has just ended by itself keeps its own verdict.
        self.reap();
        self.verdict.get_or_insert(verdict);
        self.schedule(at, grace_ms);
    }

    fn schedule(&mut self, at: MonoTime, grace_ms: u64) {
        let kill_at = at + Span::from_millis(grace_ms);
        self.terminate_at = Some(self.terminate_at.map_or(at, |planned| planned.min(at)));
        self.kill_at = Some(self.kill_at.map_or(kill_at, |planned| planned.min(kill_at)));
    }

    /// Collects the children that have ended, and says whether any is left.
    fn reap(&mut self) -> bool {
        loop {
            match unix::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.main && self.verdict.is_none() => {
                    self.verdict = Some(verdict_of(status));
                    self.schedule(clock::now() + LINGER, self.plan.cancel_grace_ms);
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    fn enforce(&mut self) {
        let (now, own) = (clock::now(), unix::getpid());
        if let Some(ended) = self.lease_until.take_if(|until| *until <= now) {
            self.stop(Verdict::Stopped, ended, self.plan.lease_grace_ms);
        }
        if let Some(limit) = self.plan.memory_bytes.filter(|_| now >= self.weigh_at) {
            self.weigh_at = now + TICK;
            if tree::exceed(&tree::descendants(own), limit) {
                let reason =
                    format!("killed for using more than its {} MiB of memory", limit.div_ceil(1 << 20));
                self.stop(Verdict::Failed(reason), now, 0);
            }
        }
        // Sent on every round, since a process may have forked between the scan and the signal.
        if self.kill_at.is_some_and(|at| at <= now) {
            tree::signal(&tree::descendants(own), Signal::KILL);
        } else if self.terminate_at.is_some_and(|at| at <= now) && !self.terminated {
            self.terminated = true;
            tree::signal(&tree::descendants(own), Signal::TERM);
        }
    }

    fn time_to_sleep(&self) -> Duration {
        let now = clock::now();
        let deadlines = [self.lease_until, self.terminate_at.filter(|_| !self.terminated), self.kill_at];
        let next = deadlines.into_iter().flatten().fold(now + TICK, MonoTime::min);
        next.since(now).max(Span::from_millis(5)).into()
    }
}

fn verdict_of(status: WaitStatus) -> Verdict {
    match (status.exit_status(), status.terminating_signal()) {
        (Some(0), _) => Verdict::Succeeded,
        (Some(code), _) => Verdict::Failed(format!("exit status {code}")),
        (None, signal) => Verdict::Failed(format!("killed by signal {}", signal.unwrap_or_default())),
    }
}
