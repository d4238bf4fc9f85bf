//! Commands and scripts: what they are given, and how their end is told.

use std::os::unix::fs::PermissionsExt;

use sched_client::proto::{Outcome, Task};
use serde_json::json;

use crate::process::{Rig, job};

#[tokio::test]
async fn a_command_gets_its_attempt_as_variables_and_no_credentials() {
    let rig = Rig::start().await;
    let env = json!({"MIXED": "${env:EXPOSED} $${env:EXPOSED} ${HOME} ${env:SCHED_SHARD}"});
    let task = job(9, json!({"command": "env", "env": env}));
    let given = Task {
        shard: 2,
        shards: 4,
        attempt: 3,
        scheduled_at_ms: 60_000,
        params: r#"{"a":1}"#.into(),
        ..task
    };
    let (result, output) = rig.run(Task { shard_param: "$(touch spliced); 图".into(), ..given }).await;
    assert_eq!(result.outcome(), Outcome::Succeeded);
    for line in [
        "SCHED_JOB=job",
        "SCHED_RUN_ID=41",
        "SCHED_SCHEDULED_AT=1970-01-01T00:01:00Z",
        "SCHED_SHARD=2",
        "SCHED_SHARDS=4",
        "SCHED_SHARD_PARAM=$(touch spliced); 图",
        r#"SCHED_PARAMS={"a":1}"#,
        "SCHED_ATTEMPT=3",
        "SCHED_FENCE=9",
        "SCHED_WORKER=tester",
        "MIXED=open ${env:EXPOSED} ${HOME} 2",
    ] {
        assert!(output.lines().any(|found| found == line), "{line} is not in {output}");
    }
    assert!(output.contains("SCHED_IDEMPOTENCY_KEY=") && !output.contains("secret"), "{output}");
    assert!(!rig.path("spliced").exists());
}

#[tokio::test]
async fn arguments_scripts_steps_stdin_and_workdir() {
    let rig = Rig::start().await;
    std::fs::create_dir(rig.path("inner")).unwrap();
    let script = json!({"interpreter": "sh -e", "source": "cat\nbasename \"$PWD\" >&2"});
    let steps = json!({"steps": [{"command": "false"}, {"command": ["echo", "a  b", "$HOME;"]}]});
    assert_eq!(
        rig.run(job(1, json!({"script": script, "stdin": "in\n", "workdir": "inner"}))).await.1,
        "in\ninner\n"
    );
    assert_eq!(rig.run(Task { step: 1, ..job(2, steps) }).await.1, "a  b $HOME;\n");
    assert_eq!(rig.run(job(3, json!({"command": "cat"}))).await.0.outcome(), Outcome::Succeeded);
}

#[tokio::test]
async fn a_failure_says_why() {
    let rig = Rig::start().await;
    let hog = "x=$(head -c 100000000 /dev/zero | tr '\\0' x); sleep 100";
    let cases = [
        (json!({"command": "echo first; echo disk full >&2; exit 3"}), "exit status 3: disk full"),
        (json!({"command": "kill -9 0"}), "killed by signal 9"),
        (json!({"command": ["no-such-program"]}), "cannot start \"no-such-program\""),
        (json!({"command": "true", "workdir": "absent"}), "workdir absent is not a folder"),
        (json!({"command": "true", "env": {"A": "${env:HIDDEN}"}}), "--expose-env HIDDEN"),
        (json!({"command": "true", "env": {"A": "${env:SCHED_TOKEN}"}}), "does not expose"),
        (json!({"command": "true", "user": "no-such-user"}), "has no user"),
        (json!({"command": hog, "resources": {"memory": "20MiB"}}), "more than its 20 MiB"),
        (json!({"command": "echo 'return [1]' > \"$SCHED_CONTROL\""}), "not a JSON object"),
        (json!({"command": "echo chekpoint 1 > \"$SCHED_CONTROL\""}), "write `checkpoint TEXT`"),
        (json!({"command": "head -c 200000 /dev/zero > \"$SCHED_CONTROL\""}), "longer than the limit"),
    ];
    for (fence, (fields, reason)) in (1..).zip(cases) {
        let (result, _) = rig.run(job(fence, fields)).await;
        assert!(
            result.outcome() == Outcome::Failed && result.message.contains(reason),
            "{reason}: {result:?}"
        );
    }
}

#[tokio::test]
async fn a_command_resumes_saves_checkpoints_and_returns_params() {
    let rig = Rig::start().await;
    let command = r#"
        for n in $(seq "$SCHED_CHECKPOINT" 50); do
            echo "checkpoint $n" > "$SCHED_CONTROL"
            echo "progress $n 50" >> "$SCHED_CONTROL"
        done
        printf 'return {"from": %s}' "$SCHED_CHECKPOINT" > "$SCHED_CONTROL""#;
    let (result, _) =
        rig.run(Task { checkpoint: Some("7".into()), ..job(1, json!({"command": command})) }).await;
    assert_eq!(result.returned, r#"{"from": 7}"#);
    assert_eq!(rig.node.checkpoints().last().unwrap(), "50");
    let progress = rig
        .node
        .reports()
        .iter()
        .flat_map(|report| &report.updates)
        .filter_map(|one| one.progress)
        .next_back();
    assert_eq!(progress.map(|progress| (progress.done, progress.total)), Some((50, 50)));
}

#[tokio::test]
async fn commands_run_as_the_workers_listed_users_only() {
    assert!(!Rig::with(|worker| _ = worker.arg("no-such-user")).await.exit().await.success());
    let mut rig = Rig::with(|worker| _ = worker.arg("nobody")).await;
    if !rustix::process::geteuid().is_root() {
        return assert!(!rig.exit().await.success(), "only root can become another user");
    }
    std::fs::set_permissions(rig.path(""), PermissionsExt::from_mode(0o755)).unwrap();
    let source = "id -un; echo $USER; echo checkpoint 1 > \"$SCHED_CONTROL\"";
    let (result, output) = rig.run(job(1, json!({"script": {"source": source}}))).await;
    assert_eq!((&*output, rig.node.checkpoints()), ("nobody\nnobody\n", vec!["1".into()]), "{result:?}");
    let (result, _) = rig.run(job(2, json!({"command": "true", "user": "root"}))).await;
    assert!(result.message.contains("runs no commands as \"root\""), "{result:?}");
}
