"""The Python worker of examples/python."""

import json
import signal
import sys
from collections import Counter

from cluster import EXAMPLES, Cluster, Json, Process, until


def start_worker(cluster: Cluster) -> Process:
    worker = cluster.spawn("python", sys.executable, EXAMPLES / "python/worker.py", cluster.worker_config, "default")
    cluster.active_workers(1)
    return worker


def starts(cluster: Cluster, job: str) -> list[Json]:
    lines = (cluster.folder / "python.out").read_text().split("\n")[:-1]
    return [start for start in map(json.loads, lines) if start["job"] == job]


def test_every_shard_runs_once_through_leader_kills(cluster: Cluster) -> None:
    worker = start_worker(cluster)
    ticks = {"name": "ticks", "every": "1s", "shards": 2, "misfire": "all", "overlap": "allow"}
    cluster.apply(ticks, {"name": "long", "params": {"to": 20}}, handler="count")
    long = cluster.trigger("long")

    def more_ticks() -> None:
        wanted = len(starts(cluster, "ticks")) + 6
        until("more ticks", lambda: len(starts(cluster, "ticks")) >= wanted)

    for _ in range(2):
        more_ticks()
        cluster.kill_leader()
    more_ticks()
    cluster.ctl("job", "pause", "ticks")

    [shard] = cluster.ended(long)["shards"]
    assert [attempt["outcome"] for attempt in shard["attempts"]] == ["succeeded"]
    assert (shard["returned"], len(starts(cluster, "long"))) == ({"counted": 20}, 1)
    assert [line.split()[-1] for line in cluster.ctl("run", "logs", long).splitlines()] == [*map(str, range(1, 21))]
    until("every tick's success", lambda: all(run["state"] == "succeeded" for run in cluster.runs("ticks")))
    ran = Counter((start["instant"], start["shard"]) for start in starts(cluster, "ticks"))
    instants = range(min(ran)[0], max(ran)[0] + 1, 1000)
    assert ran == Counter((instant, shard) for instant in instants for shard in (0, 1))
    assert len(cluster.runs("ticks")) == len(instants)
    worker.terminate()
    assert worker.wait(60) == 0
    assert cluster.get("worker", "list") == []


def test_a_frozen_worker_gives_up_its_attempt_and_returns_for_the_next(cluster: Cluster) -> None:
    worker = start_worker(cluster)
    cluster.apply({"name": "long", "handler": "count", "params": {"to": 1000}})
    run = cluster.trigger("long")
    until("a checkpoint", lambda: cluster.get("run", "get", run)["shards"][0].get("checkpoint"))
    worker.send_signal(signal.SIGSTOP)
    cluster.active_workers(0)
    until("the lease to end", lambda: cluster.get("worker", "list") == [])
    worker.send_signal(signal.SIGCONT)
    first, second = until("a second attempt", lambda: len(found := starts(cluster, "long")) == 2 and found or None)
    assert first["key"] == second["key"]
    cluster.ctl("run", "cancel", run)
    assert [attempt["outcome"] for attempt in cluster.ended(run)["shards"][0]["attempts"]] == ["lost", "cancelled"]
    worker.terminate()
    assert worker.wait(20) == 0, "the first attempt would have held up the drain"
