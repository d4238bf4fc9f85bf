"""A schedd worker in Python, written from docs/worker-protocol.md. That page says how to run it.

It has one handler, `count`. To use it for your own jobs, put yours in `HANDLERS`.
"""

import asyncio
import hashlib
import json
import logging
import os
import secrets
import signal
import socket
import sys
import time
import tomllib
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path

import grpc
import worker_pb2 as pb
from worker_pb2_grpc import WorkersStub

LEASE = 15.0
SLOTS = 16
DRAIN_GRACE = 25.0
OUTPUT_BYTES = 512 << 10
FINAL = {grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED}

log = logging.getLogger("worker")


def now() -> float:
    """Leases are counted on a clock that runs through suspend."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@dataclass
class Config:
    endpoints: list[str]
    token: str
    namespace: str = "default"
    ca: str | None = None

    def channel(self, address: str) -> grpc.aio.Channel:
        # A pool of its own, or the channel would inherit an earlier one's dead connection and backoff.
        options = [("grpc.max_receive_message_length", 8 << 20), ("grpc.use_local_subchannel_pool", 1)]
        if self.ca:
            return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(self.ca.encode()), options)
        host = address.rpartition(":")[0].strip("[]")
        if host != "localhost" and not ip_address(host).is_loopback:
            raise ValueError(f"{address} is beyond loopback, so the config needs a `ca`")
        return grpc.aio.insecure_channel(address, [*options, ("grpc.enable_http_proxy", 0)])


@dataclass
class Attempt:
    """What a handler is given. A signal to stop arrives as `asyncio.CancelledError`."""

    task: pb.Task
    worker: "Worker"
    printed: int = 0
    started: bool = False
    stop: pb.Outcome.ValueType = pb.OUTCOME_LOST
    running: asyncio.Task[dict[str, object] | None] = field(init=False)

    @property
    def idempotency_key(self) -> str:
        task = self.task
        parts = [self.worker.config.namespace, task.job, task.scheduled_at_ms, task.trigger, task.step, task.shard]
        return hashlib.sha256("\n".join(map(str, parts)).encode()).hexdigest()[:32]

    def log(self, line: str) -> None:
        """Adds a line to the output, of which this worker sends only the head."""
        data = f"{line}\n".encode()[: OUTPUT_BYTES - self.printed]
        if data:
            self.worker.say(pb.Report(output=[pb.Output(fence=self.task.fence, offset=self.printed, data=data)]))
            self.printed += len(data)

    def checkpoint(self, text: str) -> None:
        """Sends a checkpoint, without waiting for it to be saved."""
        self.worker.say(pb.Report(updates=[pb.Update(fence=self.task.fence, checkpoint=text)]))


Handler = Callable[[Attempt], Awaitable[dict[str, object] | None]]


class Worker:
    def __init__(self, config: Config, app: str, handlers: dict[str, Handler]) -> None:
        self.config, self.app, self.handlers = config, app, handlers
        self.attempts: dict[int, Attempt] = {}
        self.unsent: deque[pb.Report] = deque()
        # Reports that await their acknowledgement, each with its number and when it was sent.
        self.unacknowledged: deque[tuple[int, float, pb.Report]] = deque()
        self.news = asyncio.Event()
        self.draining = False
        self.begin_instance()

    def begin_instance(self) -> None:
        self.hello = pb.Hello(
            instance=secrets.randbits(63) + 1,
            name=f"{socket.gethostname()}-{os.getpid()}",
            namespace=self.config.namespace,
            app=self.app,
            lease_ms=int(LEASE * 1000),
        )
        self.lease_until = 0.0
        # Attempts of an expired instance still take slots, which the cluster no longer counts.
        self.strays = set(self.attempts)

    def offer(self) -> pb.Offer:
        return pb.Offer(
            slots=SLOTS - len(self.strays), handlers=dict.fromkeys(self.handlers, 0), draining=self.draining
        )

    def say(self, report: pb.Report) -> None:
        self.unsent.append(report)
        self.news.set()

    async def run(self, shutdown: asyncio.Event) -> None:
        """Works until `shutdown` is set, then drains."""
        async with asyncio.TaskGroup() as group:
            background = [group.create_task(self.stay_connected()), group.create_task(self.watch_lease())]
            await shutdown.wait()
            await self.drain()
            for task in background:
                task.cancel()

    async def drain(self) -> None:
        self.draining = True
        self.say(pb.Report(offer=self.offer()))
        await wait_until(lambda: not self.attempts, DRAIN_GRACE)
        for attempt in self.attempts.values():
            attempt.running.cancel()
        if await wait_until(lambda: not self.attempts, 10):
            self.say(pb.Report(goodbye=pb.Goodbye(highest_fence=self.hello.highest_fence)))
        await wait_until(lambda: not self.unsent and not self.unacknowledged, 5)

    async def watch_lease(self) -> None:
        while True:
            self.check_lease()
            await asyncio.sleep(0.1)

    def check_lease(self) -> None:
        if now() >= self.lease_until:
            for attempt in self.attempts.values():
                if not attempt.task.outlives_lease and not attempt.running.cancelling():
                    attempt.running.cancel()

    async def stay_connected(self) -> None:
        endpoints = self.config.endpoints
        address = endpoints[0]
        while True:
            leader = None
            try:
                await self.converse(address)
            except TimeoutError:
                log.info("%s is silent", address)
            except grpc.aio.AioRpcError as error:
                if error.code() in FINAL:
                    raise
                leader = dict(tuple(error.trailing_metadata() or ())).get("sched-leader")
            following = endpoints[(endpoints.index(address) + 1) % len(endpoints)]
            address = str(leader) if leader in endpoints else following
            await asyncio.sleep(0.05)

    async def converse(self, address: str) -> None:
        """Holds one stream until it ends or falls silent."""
        # What the last stream left unacknowledged goes first, in its order.
        self.unsent.extendleft(report for _, _, report in reversed(self.unacknowledged))
        self.unacknowledged.clear()
        self.unacknowledged.append((1, now(), pb.Report()))
        self.hello.stream += 1
        metadata = (
            ("authorization", f"Bearer {self.config.token}"),
            ("sched-endpoints", ",".join(self.config.endpoints)),
        )
        async with self.config.channel(address) as channel, asyncio.timeout(LEASE / 5) as silence:
            async for orders in WorkersStub(channel).Work(self.reports(self.hello.stream), metadata=metadata):
                if orders.acknowledged:
                    silence.reschedule(asyncio.get_running_loop().time() + LEASE / 5)
                self.obey(orders)
                if orders.expired:
                    return

    async def reports(self, stream: int) -> AsyncIterator[pb.Report]:
        instance, number = self.hello.instance, 1
        yield pb.Report(number=number, hello=self.hello, offer=self.offer())
        while True:
            if not self.unsent:
                self.news.clear()
                try:
                    await asyncio.wait_for(self.news.wait(), LEASE / 15)
                except TimeoutError:
                    self.unsent.append(pb.Report())
            # grpc may run this on for a moment after its stream has ended.
            if (instance, stream) != (self.hello.instance, self.hello.stream):
                return
            contents, report = pb.Report(), pb.Report()
            while self.unsent and contents.ByteSize() < 1 << 20:
                contents.MergeFrom(self.unsent.popleft())
            number += 1
            self.unacknowledged.append((number, now(), contents))
            report.CopyFrom(contents)
            report.number = number
            if report.HasField("offer"):
                report.offer.CopyFrom(self.offer())
            yield report

    def obey(self, orders: pb.Orders) -> None:
        # First, so that an acknowledgement read after a freeze cannot hide that the lease had lapsed.
        self.check_lease()
        if orders.worker_id:
            self.hello.worker_id = orders.worker_id
            log.info("connected as worker %d", orders.worker_id)
        while self.unacknowledged and self.unacknowledged[0][0] <= orders.acknowledged:
            self.lease_until = self.unacknowledged.popleft()[1] + LEASE * 4 / 5
        for task in orders.tasks:
            if task.fence > self.hello.highest_fence:
                self.hello.highest_fence = task.fence
                self.start(task)
        for fence in orders.cancel:
            if attempt := self.attempts.get(fence):
                attempt.stop = pb.OUTCOME_CANCELLED
                attempt.running.cancel()
        if orders.expired:
            self.begin_instance()
            self.check_lease()

    def start(self, task: pb.Task) -> None:
        attempt = self.attempts[task.fence] = Attempt(task, self)
        attempt.running = asyncio.create_task(self.call_handler(attempt))
        # A callback, because a task that is cancelled before its first step runs none of its own code.
        attempt.running.add_done_callback(lambda _: self.finish(attempt))

    async def call_handler(self, attempt: Attempt) -> dict[str, object] | None:
        if self.draining or now() >= self.lease_until or attempt.task.fence in self.strays:
            return None
        attempt.started = True
        return await self.handlers[attempt.task.handler](attempt)

    def finish(self, attempt: Attempt) -> None:
        result = pb.AttemptResult(fence=attempt.task.fence, outcome=pb.OUTCOME_SUCCEEDED)
        try:
            result.returned = json.dumps(attempt.running.result() or {})
        except asyncio.CancelledError:
            result.outcome = attempt.stop
        except Exception as error:
            log.exception("attempt %d failed", result.fence)
            result.outcome, result.message = pb.OUTCOME_FAILED, repr(error)[:1000]
        if not attempt.started:
            result.outcome, result.returned = pb.OUTCOME_NOT_STARTED, ""
        del self.attempts[result.fence]
        self.say(pb.Report(results=[result]))
        if result.fence in self.strays:
            self.strays.remove(result.fence)
            self.say(pb.Report(offer=self.offer()))


async def wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = now() + seconds
    while not condition() and now() < deadline:
        await asyncio.sleep(0.05)
    return condition()


async def count(attempt: Attempt) -> dict[str, object]:
    """Counts to the param `to`, one a second, from where an earlier attempt left off."""
    task = attempt.task
    started = {"job": task.job, "instant": task.scheduled_at_ms, "shard": task.shard, "key": attempt.idempotency_key}
    print(json.dumps(started), flush=True)
    last = json.loads(task.params or "{}").get("to", 0)
    for number in range(int(task.checkpoint or 0) + 1, last + 1):
        await asyncio.sleep(1)
        attempt.log(f"counted {number}")
        attempt.checkpoint(str(number))
    return {"counted": last}


HANDLERS: dict[str, Handler] = {"count": count}


async def main(config_file: str, app: str) -> None:
    logging.basicConfig(level=logging.INFO)
    shutdown = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, shutdown.set)
    config = Config(**tomllib.loads(Path(config_file).read_text(encoding="utf-8-sig")))
    await Worker(config, app, HANDLERS).run(shutdown)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: worker.py WORKER_TOML APP")
    asyncio.run(main(*sys.argv[1:]))
