//! Finding, weighing and signalling the processes of a command, through `/proc`.

use std::fs;

use rustc_hash::FxHashMap;
use rustix::process::{Pid, Signal, kill_process};

pub(super) struct Process {
    pid: Pid,
    parent: i32,
    session: i32,
    /// It has ended, and only waits to be reaped.
    ended: bool,
}

/// Every process below `root`. A subreaper adopts the orphans below it, so for one this misses nothing.
pub(super) fn descendants(root: Pid) -> Vec<Process> {
    below(all(), vec![root.as_raw_pid()])
}

/// The processes of a session, and those below them: what can still be found once its subreaper has died.
pub(super) fn session(leader: Pid) -> Vec<Process> {
    let (mut members, others): (Vec<_>, _) =
        all().into_iter().partition(|one| one.session == leader.as_raw_pid());
    members.extend(below(others, members.iter().map(|member| member.pid.as_raw_pid()).collect()));
    members
}

/// Returns how many running processes were signalled.
pub(super) fn signal(processes: &[Process], signal: Signal) -> usize {
    // Those that look ended are signalled too: a process whose first thread has exited looks so while others run.
    processes.iter().filter(|process| kill_process(process.pid, signal).is_ok() && !process.ended).count()
}

/// Whether the processes together hold more than `limit` bytes that no file backs.
pub(super) fn exceed(processes: &[Process], limit: u64) -> bool {
    let total = |file: &str, fields: [&str; 2]| -> u64 {
        let of = |process: &Process| {
            let text = fs::read(format!("/proc/{}/{file}", process.pid.as_raw_pid())).unwrap_or_default();
            let text = String::from_utf8_lossy(&text);
            let values =
                text.lines().filter_map(|line| fields.iter().find_map(|field| line.strip_prefix(field)));
            values.filter_map(|value| value.trim_end_matches("kB").trim().parse::<u64>().ok()).sum::<u64>()
        };
        processes.iter().map(of).sum::<u64>() * 1024
    };
    // The first sum is cheap, but counts a page once for each process that shares it after a fork.
    total("status", ["RssAnon:", "RssShmem:"]) > limit
        && total("smaps_rollup", ["Pss_Anon:", "Pss_Shmem:"]) > limit
}

fn below(processes: Vec<Process>, mut parents: Vec<i32>) -> Vec<Process> {
    let mut children: FxHashMap<i32, Vec<Process>> = FxHashMap::default();
    for process in processes {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = Vec::new();
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent).unwrap_or_default() {
            parents.push(child.pid.as_raw_pid());
            found.push(child);
        }
    }
    found
}

fn all() -> Vec<Process> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| read(Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?)).collect()
}

fn read(pid: Pid) -> Option<Process> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_pid())).ok()?;
    // The name comes before these fields, in brackets, and may itself hold any byte.
    let fields = str::from_utf8(stat.rsplit(|&byte| byte == b')').next()?).ok()?;
    let [state, parent, _, session] = fields.split_whitespace().take(4).collect::<Vec<_>>()[..] else {
        return None;
    };
    Some(Process { pid, parent: parent.parse().ok()?, session: session.parse().ok()?, ended: state == "Z" })
}
