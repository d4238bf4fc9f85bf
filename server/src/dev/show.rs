//! What `schedd dev` prints while it runs: runs as they end, and who leads.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io::Write;
use std::time::Duration;

use sched_client::Admin;
use sched_core::time::WallTime;
use sched_proto::{ListRunsRequest, Run};

use crate::clock;

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Only the newest runs are looked at. A busier cluster is better read with `schedctl`.
const RUNS_SHOWN: u32 = 50;

/// Prints a line. A closed pipe is no reason to stop a cluster.
pub fn say(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

pub async fn follow(admin: &Admin) {
    let began = clock::reading().wall;
    let (mut shown, mut leader) = (BTreeSet::new(), None);
    loop {
        if let Ok(status) = admin.get_cluster(Default::default()).await
            && std::mem::replace(&mut leader, status.leader) != status.leader
        {
            say(leader.map_or("no node leads".into(), |leader| format!("node {leader} leads")));
        }
        if let Ok(list) = admin.list_runs(ListRunsRequest { limit: RUNS_SHOWN, ..Default::default() }).await {
            let ended =
                || list.runs.iter().rev().filter(|run| run.ended_at.is_some_and(|at| at.unix_ms >= began.0));
            ended().filter(|run| !shown.contains(&run.id)).for_each(|run| say(describe(run)));
            shown = ended().map(|run| run.id).collect();
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

fn describe(run: &Run) -> String {
    let instant = WallTime(run.scheduled_at.unwrap_or_default().unix_ms);
    let mut line = format!("{instant}  run {:<5} {:<16} {}", run.id, run.job, run.state);
    line.extend(run.reason.iter().map(|reason| format!(" ({reason})")));
    line.extend((run.count > 1).then(|| format!(", {} instants", run.count)));
    line.extend(
        (run.shard_count > 1).then(|| format!(", {} of {} shards", run.shards_succeeded, run.shard_count)),
    );
    line.extend(run.lateness_ms.map(|lateness| format!(", started {lateness} ms after its instant")));
    line.replace(char::is_control, " ")
}
