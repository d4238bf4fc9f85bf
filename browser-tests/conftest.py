import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest
from cluster import Cluster
from playwright.sync_api import Browser, expect, sync_playwright

# Generous, because the machine may be busy.
PATIENCE_MS = 90_000


@pytest.fixture
def cluster(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Cluster]:
    """A worker and, unless the test asks for more, one node: a busy machine cannot cost that its quorum."""
    cluster = Cluster(tmp_path)
    del cluster.addresses[getattr(request, "param", 1) :]
    try:
        cluster.start()
        cluster.spawn("worker", "schedctl", "worker", "run", "--name", "first-worker")
        cluster.active_workers(1)
        yield cluster
    finally:
        cluster.stop()


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
