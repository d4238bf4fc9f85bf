"""The examples, run as their own comments say."""

from functools import partial
from pathlib import Path

from cluster import EXAMPLES, Cluster, kill, until


def fill(folder: Path, names: list[str]) -> None:
    folder.mkdir()
    for name in names:
        (folder / name).write_text(f"the contents of {name}")


def contents(folder: Path) -> dict[str, str]:
    return {path.name: path.read_text() for path in folder.iterdir()}


def test_the_file_backup_spreads_over_two_workers(cluster: Cluster) -> None:
    fill(cluster.folder / "source", ["notes.txt", "beach.jpg", "song.mp3", "dive.mp4"])
    for _ in range(2):
        cluster.spawn("backup", "file-backup", "source", "target")
    cluster.active_workers(2)
    run = cluster.ended(cluster.trigger("backup-by-type"))
    assert (run["state"], run["shard_count"]) == ("succeeded", 4)
    assert contents(cluster.folder / "target") == contents(cluster.folder / "source")
    until("a run on both workers", lambda: any(len(run["workers"]) == 2 for run in cluster.runs("backup-by-type")))


def test_the_dataflow_backup_resumes_after_its_worker_is_killed(cluster: Cluster) -> None:
    names = [f"file-{number:03}" for number in range(200)]
    fill(cluster.folder / "source", names)
    worker = cluster.spawn("backup", "dataflow-backup", "source", "target")
    cluster.active_workers(1)
    run = cluster.trigger("backup-in-batches")
    until("a checkpoint", lambda: cluster.get("run", "get", run)["shards"][0].get("checkpoint"))
    kill(worker)
    # A file from before the checkpoint would get its contents back if the second attempt began at the start.
    (cluster.folder / "target" / names[0]).write_text("left alone")
    cluster.spawn("backup", "dataflow-backup", "source", "target")
    assert [attempt["outcome"] for attempt in cluster.ended(run)["shards"][0]["attempts"]] == ["lost", "succeeded"]
    assert contents(cluster.folder / "target") == contents(cluster.folder / "source") | {names[0]: "left alone"}


def test_the_job_files_run_to_their_last_jobs(cluster: Cluster) -> None:
    cluster.spawn("worker", "schedctl", "worker", "run")
    for name in ("jobs.yaml", "nightly.yaml"):
        cluster.ctl("apply", "-f", str(EXAMPLES / name))
    cluster.trigger("nightly")
    for job in ("clean-up", "backup-report", "order-sync"):
        assert cluster.ended(str(until(job, partial(cluster.runs, job))[-1]["id"]))["state"] == "succeeded"
    log = cluster.ctl("run", "logs", str(cluster.runs("report")[0]["id"]))
    assert all(param in log for param in ('"customers"', '"pages"')), log
