"""An executor on unmodified pyxxl: `pyxxl_executor.py BRIDGE_URL TOKEN PORT`. Handlers print their own evidence."""

import asyncio
import json
import sys
from pathlib import Path

from pyxxl import ExecutorConfig, PyxxlRunner
from pyxxl.ctx import g

bridge, token, port = sys.argv[1:]
runner = PyxxlRunner(
    ExecutorConfig(
        xxl_admin_baseurl=f"{bridge}/xxl-job-admin/api/",
        executor_app_name="orders",
        access_token=token,
        executor_listen_host="127.0.0.1",
        executor_listen_port=int(port),
        log_local_dir=f"logs-{port}",
    )
)


def note(event: str) -> None:
    run = g.xxl_run_data
    shard = f"{run.broadcastIndex}/{run.broadcastTotal}"
    with open("evidence.jsonl", "a") as evidence:
        print(json.dumps({"event": event, "param": run.executorParams, "shard": shard, "port": port}), file=evidence)


async def work() -> str:
    """Fails if its param is `fail`, and if it begins with `wait`, waits for a file of that name."""
    param = g.xxl_run_data.executorParams or ""
    note("start")
    g.logger.info("working on %s", param)
    if param == "fail":
        raise RuntimeError("no such customer")
    try:
        while param.startswith("wait") and not Path(param).exists():
            await asyncio.sleep(0.1)
    except asyncio.CancelledError:
        note("killed")
        raise
    return f"finished {param}"


runner.register(name="work")(work)
runner.run_executor()
