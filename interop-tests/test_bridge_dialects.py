"""The bridge against a scripted executor, which speaks as each version of XXL-JOB does and misbehaves on request."""

import json
import threading
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from bridge import TOKEN, Bridge
from cluster import Cluster, Json, until


class Executor:
    def __init__(self, bridge: Bridge) -> None:
        self.bridge, self.version = bridge, 2.4
        self.calls: list[tuple[str, Json]] = []
        # Called before the reply to a run. It returns whether to reply at all.
        self.on_run: Callable[[Json], bool] = lambda _: True
        self.busy = True
        executor = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                assert (self.headers["XXL-JOB-ACCESS-TOKEN"], self.headers["XXL-JOB-APPNAME"]) == (TOKEN, "orders")
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if reply := executor.answer(self.path.removeprefix("/job/"), body):
                    self.send_response(200)
                    self.end_headers()
                    self.wfile.write(json.dumps(reply).encode())

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.server.serve_forever).start()

    def answer(self, operation: str, body: Json) -> Json:
        self.calls.append((operation, body))
        if operation == ("trigger" if self.version == 3.5 else "run"):
            return self.on_run(body) and {"code": 200}
        if operation == "log":
            assert body["logDateTime" if self.version == 3.5 else "logDateTim"] > 0
            page = {"toLineNum": 1, "logContent": "first<br>second\n" if body["fromLineNum"] == 1 else ""}
            return {"code": 200, "data" if self.version >= 3.3 else "content": page}
        passes = operation in ("beat", "kill") or (operation == "idleBeat" and not self.busy)
        return {"code": 200 if passes else 500}

    def post(self, operation: str, body: Json) -> None:
        base = "" if self.version == 3.5 else "/xxl-job-admin"
        headers = {"XXL-JOB-APPNAME": "orders"} if self.version == 3.5 else {}
        assert self.bridge.post(f"{base}/api/{operation}", body, headers) == {"code": 200}

    def register(self, operation: str = "registry") -> None:
        address = f"http://127.0.0.1:{self.server.server_port}/job/"
        self.post(operation, {"registryGroup": "EXECUTOR", "registryKey": "orders", "registryValue": address})

    def call_back(self, run: Json, code: int = 200) -> bool:
        old = {"executeResult": {"code": code, "msg": "done"}}
        result = {"logId": run["logId"]} | (old if self.version == 2.2 else {"handleCode": code, "handleMsg": "done"})
        self.post("callback", {"callbackList": [result]} if self.version == 3.5 else [result])
        return True

    def sent(self, *operations: str) -> list[Json]:
        return [body for operation, body in self.calls if operation in operations]

    def stop(self) -> None:
        self.server.shutdown()
        self.server.server_close()


@pytest.fixture
def executor(cluster: Cluster, request: pytest.FixtureRequest) -> Iterator[Executor]:
    executor = Executor(Bridge(cluster, *getattr(request, "param", [])))
    cluster.apply({"name": "job"}, app="orders", handler="work", failover=False, overlap="allow")
    yield executor
    executor.stop()


def test_each_version_runs_glue_with_its_callback_before_its_reply(cluster: Cluster, executor: Executor) -> None:
    executor.on_run = executor.call_back
    for executor.version in (2.2, 2.4, 3.3, 3.5):
        executor.register()
        glue = {"glue_type": "GLUE_SHELL", "glue_source": f"echo {executor.version}", "executor_param": "a b"}
        run = cluster.trigger("job", "--params", json.dumps(glue))
        [attempt] = cluster.ended(run)["shards"][0]["attempts"]
        sent = executor.sent("run", "trigger")[-1]
        assert (attempt["outcome"], attempt["fence"]) == ("succeeded", sent["logId"])
        assert [sent[key] for key in ("glueType", "glueSource", "executorParams")] == [*glue.values()]
        assert [line.split()[-1] for line in cluster.ctl("run", "logs", run).splitlines()] == [
            "first",
            "second",
            "done",
        ]
        executor.register("registryRemove")
        until("the worker to leave", lambda: cluster.get("worker", "list") == [])
    assert len({sent["glueUpdatetime"] for sent in executor.sent("run", "trigger")}) == 4


def test_an_unanswered_run_is_not_sent_again_and_a_cancel_kills_only_its_own(
    cluster: Cluster, executor: Executor
) -> None:
    executor.on_run = lambda _: False
    executor.register()
    kept = cluster.trigger("job")
    until("a run", lambda: executor.sent("run"))
    unwanted = cluster.trigger("job")
    first, second = until("two runs", lambda: executor.sent("run")[1:] and executor.sent("run"))
    cluster.ctl("run", "cancel", unwanted)
    assert until("a kill", lambda: executor.sent("kill"))[0]["jobId"] == second["jobId"] != first["jobId"]
    for run in (second, first, first, {"logId": -1}, {"logId": 10**12}):
        executor.call_back(run)
    assert [cluster.ended(run)["state"] for run in (kept, unwanted)] == ["succeeded", "cancelled"]
    assert len(executor.sent("run")) == 2


@pytest.mark.parametrize("executor", [["--executor-timeout=5s"]], indirect=True)
def test_a_run_that_the_executor_forgets_is_lost(cluster: Cluster, executor: Executor) -> None:
    executor.busy = False
    run = cluster.trigger("job")

    def reason() -> Json:
        executor.register()
        return cluster.get("run", "get", run).get("reason")

    assert until("the run to be lost", reason) == "lost"
    assert "no longer has this run" in cluster.ctl("run", "logs", run)


def test_a_run_that_cannot_be_delivered_waits_for_another_executor(cluster: Cluster, executor: Executor) -> None:
    executor.register()
    cluster.active_workers(1)
    executor.stop()
    run = cluster.trigger("job")
    until("the worker to leave", lambda: cluster.get("worker", "list") == [])
    other = Executor(executor.bridge)
    try:
        other.on_run = other.call_back
        other.register()
        assert [attempt["outcome"] for attempt in cluster.ended(run)["shards"][0]["attempts"]] == ["succeeded"]
    finally:
        other.stop()


def test_bad_tokens_and_registrations_are_refused(cluster: Cluster, executor: Executor) -> None:
    address = f"http://127.0.0.1:{executor.server.server_port}/job"
    good = {"registryGroup": "EXECUTOR", "registryKey": "orders", "registryValue": address}
    for token in ("", "default_token"):
        for path, body in (("/api/registry", good), ("/api/callback", [])):
            assert "token is wrong" in executor.bridge.post(path, body, {"XXL-JOB-ACCESS-TOKEN": token})["msg"]
        assert cluster.spawn("refused", "schedctl", "bridge", "xxl-job", XXL_JOB_ACCESS_TOKEN=token).wait(60) == 1
    for bad in ({"registryKey": " "}, {"registryValue": ""}, {"registryValue": f"{address}?x"}, {"registryGroup": 1}):
        assert executor.bridge.post("/api/registry", good | bad)["code"] == 500
    assert "stock token" in (cluster.folder / "refused.err").read_text()
    assert (executor.calls, cluster.get("worker", "list")) == ([], [])
