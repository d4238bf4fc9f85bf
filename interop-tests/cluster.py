"""Three real nodes on loopback, driven through `schedctl`, and the other processes of a test."""

import json
import os
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Json = Any
Process = subprocess.Popen[bytes]

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


def until(what: str, found: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + 90
    while not (value := found()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.2)
    return value


def free_port() -> int:
    """A port below those that the kernel gives to outgoing connections, so that it stays free through a restart."""
    while True:
        port = 10_000 + int.from_bytes(os.urandom(2)) % 20_000
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


def kill(process: Process) -> None:
    process.kill()
    process.wait()


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.worker_config = folder / "cluster/worker.toml"
        self.addresses = [f"127.0.0.1:{free_port()}" for _ in range(3)]
        self.processes: list[Process] = []
        self.nodes: dict[str, Process] = {}

    def start(self) -> None:
        nodes = [f"--node={address}" for address in self.addresses]
        subprocess.run(["schedd", "init", self.folder / "cluster", *nodes], check=True, capture_output=True)
        for address in self.addresses:
            self.start_node(address)
        self.leader()

    def stop(self) -> None:
        for process in self.processes:
            kill(process)

    def spawn(self, name: str, *command: str | Path, **variables: str) -> Process:
        """Starts a process with a worker's config. What it prints is added to NAME.out and NAME.err."""
        env = os.environ | {"SCHED_CONFIG": str(self.worker_config), "NO_PROXY": "127.0.0.1"} | variables
        with open(self.folder / f"{name}.out", "ab") as out, open(self.folder / f"{name}.err", "ab") as err:
            self.processes.append(subprocess.Popen(command, cwd=self.folder, env=env, stdout=out, stderr=err))
        return self.processes[-1]

    def start_node(self, address: str) -> None:
        name = f"node{self.addresses.index(address) + 1}"
        self.nodes[address] = self.spawn(name, "schedd", "run", self.folder / "cluster" / name)

    def call(self, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        command = ["schedctl", "--config", str(self.folder / "cluster/admin.toml"), *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=90, check=False)

    def ctl(self, *arguments: str, stdin: str = "") -> str:
        """What the command prints, once the cluster has answered it."""
        request_id = f"--request-id={os.urandom(8).hex()}"

        def answered() -> subprocess.CompletedProcess[str] | None:
            done = self.call(*arguments, request_id, stdin=stdin)
            return None if done.returncode in (3, 4) else done

        done = until("an answer", answered)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, *arguments: str) -> Json:
        return json.loads(self.ctl(*arguments, "-o", "json"))

    def apply(self, *jobs: Json, **defaults: Json) -> None:
        self.ctl("apply", "-f", "-", stdin=json.dumps({"defaults": defaults, "jobs": jobs}))

    def trigger(self, job: str, *arguments: str) -> str:
        self.ctl("job", "trigger", job, *arguments)
        return str(self.runs(job)[0]["id"])

    def runs(self, job: str) -> list[Json]:
        return list(self.get("run", "list", "--job", job, "--limit", "1000"))

    def run_in(self, run: str, *states: str) -> Json:
        return until(
            f"run {run} to be {states}", lambda: (found := self.get("run", "get", run))["state"] in states and found
        )

    def ended(self, run: str) -> Json:
        return self.run_in(run, "succeeded", "failed", "cancelled")

    def active_workers(self, count: int) -> None:
        until(f"{count} workers", lambda: [one["state"] for one in self.get("worker", "list")].count("active") == count)

    def leader(self) -> str:
        def address() -> str | None:
            status = json.loads(self.call("cluster", "status", "-o", "json").stdout or "{}")
            return next((node["address"] for node in status.get("nodes", []) if node["role"] == "leader"), None)

        return until("a leader", address)

    def kill_leader(self) -> None:
        """Kills the leader, and starts it again once another has taken over."""
        old = self.leader()
        kill(self.nodes[old])
        until("another leader", lambda: self.leader() != old)
        self.start_node(old)
