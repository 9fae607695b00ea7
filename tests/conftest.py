import os
import uuid

import pytest

import app.main  # noqa: F401  (imports every kernel)
from ops.kernels.jit import warm_kernels
from tests.servers import Redis, RedisCluster, Server


def pytest_configure(config):
    # Once, before any server or parallel worker starts, so that they all find the kernels cached.
    warm_kernels()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("OPSERVE_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped here: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server with default settings, on SQLite, that tests share."""
    running = Server(tmp_path_factory.mktemp("server"))
    yield running
    running.stop()


@pytest.fixture(scope="session")
def http(server):
    return server.http


@pytest.fixture
def session():
    """A session name that no other test uses."""
    return f"s{uuid.uuid4().hex}"


@pytest.fixture
def own(request):
    """Stop a process when the test ends: `own(Server(tmp_path, "--workers", 2))`."""

    def adopt(process):
        request.addfinalizer(process.stop)
        return process

    return adopt


@pytest.fixture(scope="session", params=["sqlite", "redis", "cluster"])
def store_url(request, tmp_path_factory):
    """Each kind of store in turn. Tests share it, so they keep to their own sessions."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "sqlite":
        yield f"sqlite:///{folder}/store.db"
        return
    store = Redis(folder) if request.param == "redis" else RedisCluster(folder)
    yield store.url
    store.stop()


@pytest.fixture(scope="session")
def replicas(store_url, tmp_path_factory):
    """Two servers on one store."""
    pair = [Server(tmp_path_factory.mktemp("replica"), store=store_url) for _ in range(2)]
    yield pair
    for replica in pair:
        replica.stop()
