//! Backing up a live cluster, and founding another from the file.

use std::ffi::OsStr;
use std::fs;

use sched_client::Admin;
use sched_proto::{Empty, ListRunsRequest, ReleaseRequest};

use crate::harness::{Cluster, Witness, complaint, free_address, schedd, until};

#[tokio::test]
async fn a_restored_cluster_has_the_history_holds_its_fire_and_then_goes_on_with_higher_fences() {
    let old = Cluster::of(3).await;
    let before = Witness::steady(&old).await;
    let succeeded = || ListRunsRequest { state: "succeeded".into(), limit: 1000, ..Default::default() };
    let has_runs =
        async || Some(old.admin().list_runs(succeeded()).await.unwrap().runs).filter(|runs| runs.len() > 3);
    let history = until("some runs have ended", has_runs).await;
    let file = old.dir.path().join("backup");
    fs::write(&file, old.backup().await).unwrap();
    before.sees_firing().await;

    let mut new = Cluster::found([OsStr::new("restore"), file.as_os_str()], 3, &[]);
    assert!(
        new.founding.contains("may already have run") && new.founding.contains("default/steady"),
        "{}",
        new.founding
    );
    new.start_all().await;
    let restored = new.admin().list_runs(succeeded()).await.unwrap().runs;
    assert!(history.iter().all(|run| restored.contains(run)));
    let old_token = new.config("admin").with_token(old.config("admin").token);
    assert_eq!(
        Admin::new(&old_token).unwrap().get_caller(Empty {}).await.unwrap_err().code(),
        "unauthenticated"
    );

    let after = Witness::new(new.config("worker"));
    until("the worker has joined", async || {
        (new.admin().list_workers(Default::default()).await.unwrap().workers.len() == 2).then_some(())
    })
    .await;
    before.sees_firing().await;
    assert!(after.starts().is_empty());
    new.status_when("status says so", |status| status.problems.iter().any(|it| it.contains("release"))).await;
    assert!(new.ids().iter().all(|&id| !new.log(id).contains("history of log indexes")), "it had gaps");

    new.admin().release(ReleaseRequest::default()).await.unwrap();
    after.sees_firing().await;
    let highest = before.starts().iter().map(|start| start.fence).max().unwrap();
    assert!(after.starts().iter().all(|start| start.fence > highest));

    // A node that joins later gets the history from before the restore too.
    let id = new.add(free_address()).await;
    new.start(id);
    until("the new node has the old runs", async || {
        new.runs_on(id).await?.contains(&history[0]).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_damaged_backup_is_refused_before_anything_is_written() {
    let cluster = Cluster::of(1).await;
    let whole = cluster.backup().await;
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    let (file, dir) = (cluster.dir.path().join("backup"), cluster.dir.path().join("restored"));
    for (bytes, why) in [
        (&flipped[..], "checksum"),
        (&whole[..whole.len() - 1], "cut short"),
        (b"jobs: []\n", "not a snapshot or backup"),
    ] {
        fs::write(&file, bytes).unwrap();
        let said = complaint(schedd().arg("restore").arg(&file).arg(&dir).args(["--node", &free_address()]));
        assert!(said.contains(why) && !dir.exists(), "{said}");
    }
}
