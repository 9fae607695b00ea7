"""Blob names behind a real nginx, which normalises paths when it strips a prefix."""

import subprocess
from contextlib import suppress

import httpx
import pytest

from opserve_client import Client, NotFound
from tests.servers import free_port, need_program, wait_until

CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {{
        listen 127.0.0.1:{port};
        location /prefix/ {{ proxy_pass {upstream}/; }}
    }}
}}
"""
NAMES = ["s3://b/v", "s3:/b/v", "a", "a/", "/a", "a/b", "a//b", "a/./b", "a/x/../b", "a.b", ".", "..", "../..", "-"]
NAMES += ["%", "%2F", "a%2Fb", "a;b", "a\\b", "a?b", "a#b", "a+b", "a b", " a ", "a&name=b", "é/键", "😀" * 256]


@pytest.fixture(scope="module")
def prefixed_url(server, tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    (folder / "nginx.conf").write_text(CONFIGURATION.format(port=port, upstream=server.url))
    url = f"http://127.0.0.1:{port}/prefix"
    with subprocess.Popen([need_program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as nginx:

        def answers():
            assert nginx.poll() is None
            with suppress(httpx.ConnectError):
                return httpx.get(f"{url}/health/live", trust_env=False).is_success

        try:
            wait_until(answers)
            yield url
        finally:
            nginx.terminate()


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
