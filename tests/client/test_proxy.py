"""Blob names behind a real nginx, which normalises paths when it strips a prefix."""

import pytest

from opserve_client import Client, NotFound
from tests.servers import Nginx, free_port

NAMES = ["s3://b/v", "s3:/b/v", "a", "a/", "/a", "a/b", "a//b", "a/./b", "a/x/../b", "a.b", ".", "..", "../..", "-"]
NAMES += ["%", "%2F", "a%2Fb", "a;b", "a\\b", "a?b", "a#b", "a+b", "a b", " a ", "a&name=b", "é/键", "😀" * 256]


@pytest.fixture(scope="module")
def prefixed_url(server, tmp_path_factory):
    port = free_port()
    location = f"location /prefix/ {{ proxy_pass {server.url}/; }}"
    nginx = Nginx(tmp_path_factory.mktemp("nginx"), port, f"server {{ listen 127.0.0.1:{port}; {location} }}")
    yield f"{nginx.url}/prefix"
    nginx.stop()


def test_a_proxy_cannot_change_a_blob_s_name(connect, prefixed_url, stored):
    proxied = connect(prefixed_url).session(stored.name)
    for number, name in enumerate(NAMES):
        proxied.put(name, number)
    assert [blob.name for blob in stored.blobs()] == sorted(NAMES)
    for number, name in enumerate(NAMES):
        assert proxied.get(name) == number
        proxied.delete(name)
    assert stored.blobs() == []


def test_a_blob_s_name_cannot_reach_its_session(prefixed_url, stored):
    kept = stored.put("kept", 1)
    with Client(prefixed_url) as client, pytest.raises(NotFound):
        client.session(stored.name).delete(f"../../{stored.name}")
    assert stored.blobs() == [kept]
