import asyncio
import inspect

import pytest

from opserve_client import AsyncClient, AsyncSession, Client


class Awaited:
    """An async client or session behind the sync interface, so that one test covers both."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        def call(*args, **kwargs):
            result = getattr(self._target, name)(*args, **kwargs)
            if isinstance(result, AsyncSession):
                return Awaited(result, self._runner)
            assert inspect.iscoroutine(result)
            return self._runner.run(result)

        return call


@pytest.fixture(params=["sync", "async"])
def connect(request):
    """Makes clients of each kind in turn, and closes them."""
    closers = []
    with asyncio.Runner() as runner:

        def make(*args, **kwargs):
            if request.param == "sync":
                client = Client(*args, **kwargs)
                closers.append(client.close)
            else:
                client = Awaited(AsyncClient(*args, **kwargs), runner)
                closers.append(client.aclose)
            return client

        yield make
        for close in closers:
            close()


@pytest.fixture
def client(connect, server):
    return connect(server.url)


@pytest.fixture
def shop(client, session):
    return client.session(session)


@pytest.fixture
def stored(server, session):
    """The test's session, through the sync client alone."""
    with Client(server.url) as client:
        yield client.session(session)
