import shutil
from collections.abc import Iterator

import pytest
from cluster import Cluster
from playwright.sync_api import Browser, expect, sync_playwright

# Generous, because the machine may be busy.
PATIENCE_MS = 90_000


@pytest.fixture(scope="session")
def cluster(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    """Three nodes and a worker, which every test shares. Each names its own jobs."""
    cluster = Cluster(tmp_path_factory.mktemp("console"))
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
