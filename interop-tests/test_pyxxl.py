"""The third-party executor pyxxl, driven through the bridge."""

import json
import sys
from pathlib import Path

from bridge import TOKEN, Bridge
from cluster import Cluster, Json, free_port, kill, until


def start(cluster: Cluster, executors: int, *jobs: Json) -> Bridge:
    bridge = Bridge(cluster, "--drain-grace=1s")
    (cluster.folder / "evidence.jsonl").touch()
    for _ in range(executors):
        script = Path(__file__).with_name("pyxxl_executor.py")
        cluster.spawn("pyxxl", sys.executable, script, bridge.url, TOKEN, str(free_port()))
    cluster.apply(*jobs, app="orders", handler="work", failover=False)
    cluster.active_workers(executors)
    return bridge


def job(name: str, **fields: Json) -> Json:
    return {"name": name, "params": {"executor_param": name}, **fields}


def seen(cluster: Cluster, event: str, param: str) -> list[Json]:
    notes = map(json.loads, (cluster.folder / "evidence.jsonl").read_text().split("\n")[:-1])
    return [note for note in notes if (note["event"], note["param"]) == (event, param)]


def begin(cluster: Cluster, name: str) -> str:
    run = cluster.trigger(name)
    until(f"{name} to start", lambda: seen(cluster, "start", name))
    return run


def test_success_failure_timeout_cancel_broadcast_and_logs(cluster: Cluster) -> None:
    names = ["对账", "fail", "wait-timeout", "wait-cancel"]
    jobs = [job(name, timeout="3s" if name == "wait-timeout" else "10m") for name in names]
    start(cluster, 2, *jobs, job("all", shards="all"), job("unknown", handler="absent"))
    good, bad, slow, unwanted = (begin(cluster, name) for name in names)

    assert cluster.ended(good)["state"] == "succeeded"
    log = cluster.ctl("run", "logs", good)
    assert log.count("working on 对账") == 1 and "finished 对账" in log
    assert (cluster.ended(bad)["state"], cluster.ended(bad)["message"]) == ("failed", "no such customer")
    assert cluster.ended(slow)["reason"] == "timed out"
    until("a running attempt's log", lambda: "working on wait-cancel" in cluster.ctl("run", "logs", unwanted))
    cluster.ctl("run", "cancel", unwanted)
    assert cluster.ended(unwanted)["state"] == "cancelled"
    assert [len(seen(cluster, "killed", name)) for name in names] == [0, 0, 1, 1]
    assert [len(seen(cluster, "start", name)) for name in names] == [1, 1, 1, 1]

    assert cluster.ended(cluster.trigger("all"))["state"] == "succeeded"
    shards = seen(cluster, "start", "all")
    assert (sorted(note["shard"] for note in shards), len({note["port"] for note in shards})) == (["0/2", "1/2"], 2)
    assert "refused the run" in cluster.ended(cluster.trigger("unknown"))["message"]


def test_nothing_runs_twice_through_a_leader_kill(cluster: Cluster) -> None:
    start(cluster, 1, job("wait"), job("tick", every="500ms", overlap="allow", misfire="all"))
    run = begin(cluster, "wait")
    cluster.kill_leader()
    wanted = len(seen(cluster, "start", "tick")) + 4
    until("more ticks", lambda: len(seen(cluster, "start", "tick")) >= wanted)
    cluster.ctl("job", "pause", "tick")
    (cluster.folder / "wait").touch()
    assert (cluster.ended(run)["state"], len(seen(cluster, "start", "wait"))) == ("succeeded", 1)
    until("every tick's success", lambda: all(tick["state"] == "succeeded" for tick in cluster.runs("tick")))
    assert len(seen(cluster, "start", "tick")) == len(cluster.runs("tick"))


def test_a_result_counts_after_the_bridge_is_killed_or_stopped(cluster: Cluster) -> None:
    bridge = start(cluster, 1, job("wait-killed"), job("wait-stopped"))
    run = begin(cluster, "wait-killed")
    kill(bridge.process)
    bridge.start()
    (cluster.folder / "wait-killed").touch()
    assert cluster.ended(run)["state"] == "succeeded"

    run = begin(cluster, "wait-stopped")
    bridge.process.terminate()
    assert bridge.process.wait(60) == 0
    assert cluster.ended(run)["reason"] == "lost"
    bridge.start()
    (cluster.folder / "wait-stopped").touch()
    cluster.run_in(run, "succeeded")
    assert [len(seen(cluster, "start", name)) for name in ("wait-killed", "wait-stopped")] == [1, 1]
