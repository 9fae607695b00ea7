import asyncio
import inspect
import os
import ssl
import subprocess

import pytest

from opserve_client import AsyncClient, AsyncSession, Client
from tests.client.forward_proxy import HOST, ForwardProxy
from tests.servers import need_program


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
def certified(tmp_path):
    """A server's TLS context, and a client's that trusts it."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = [need_program("openssl"), "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    command += ["-addext", f"subjectAltName=IP:127.0.0.1,DNS:{HOST}", "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    serving.load_cert_chain(certificate, key)
    return serving, ssl.create_default_context(cafile=certificate)


@pytest.fixture
def proxy(own, monkeypatch):
    """A forward proxy, in an environment that does not yet name any."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return own(ForwardProxy())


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
