"""Real processes on loopback: opserve, Redis, a Redis Cluster and nginx."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import redis

ROOT = Path(__file__).parent.parent


def wait_until(condition, seconds=20):
    """Poll until `condition` gives something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def need_program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def clean_environment(**extra):
    return {name: value for name, value in os.environ.items() if not name.startswith("OPSERVE_")} | extra


def opserve(*arguments, **environment):
    """Run the command to its end."""
    command = [sys.executable, "-m", "opserve", *map(str, arguments)]
    return subprocess.run(
        command,
        cwd=ROOT,
        env=clean_environment(**environment),
        capture_output=True,
        text=True,
        timeout=180,
        check=False,
    )


class Server:
    """An opserve process. `http` is a client for it, and `log` holds all that it has printed."""

    def __init__(self, folder, *flags, store=None, wrapper=(), **environment):
        folder.mkdir(parents=True, exist_ok=True)
        self.store = store or f"sqlite:///{folder}/store.db"
        self.log = folder / f"server-{time.monotonic_ns()}.log"
        self._command = [
            *wrapper,
            sys.executable,
            "-m",
            "opserve",
            "--port",
            "0",
            "--store",
            self.store,
            *map(str, flags),
        ]
        self._environment = clean_environment(**environment)
        self.start()

    def start(self):
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                self._command, cwd=ROOT, env=self._environment, stdout=log, stderr=log, start_new_session=True
            )
        self.url = wait_until(self._announced, seconds=180)[1]
        self.port = int(self.url.rpartition(":")[2])
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        assert self.http.get("/health/live").status_code == 200

    def _announced(self):
        assert self.process.poll() is None, self.log.read_text()
        return re.search(r"listening on (\S+)", self.log.read_text())

    def kill(self):
        """kill -9, workers included."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def stop(self):
        self.http.close()
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.kill()


class Redis:
    """A durable server. Set OPSERVE_TEST_REDIS=valkey-server to test against Valkey."""

    def __init__(self, folder, *options):
        program = need_program(os.environ.get("OPSERVE_TEST_REDIS", "redis-server"))
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self._command = [program, "--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(folder)]
        self._command += ["--save", "", "--appendonly", "yes", "--appendfsync", "always", "--logfile", "redis.log"]
        self._command += ["--repl-diskless-sync-delay", "0", *map(str, options)]
        self.client = redis.Redis("127.0.0.1", self.port, retry=None, protocol=2)
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command)
        wait_until(self._answers)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "redis.log").read_text()
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def follow(self, primary):
        self.client.replicaof("127.0.0.1", primary.port)
        primary.wait_for_replica()
        return self

    def wait_for_replica(self):
        wait_until(lambda: self.client.info("replication").get("slave0", {}).get("state") == "online")
        # Writes flow only once the replica has reported, which it does each second.
        self.client.publish("nobody", "moves the replication offset")
        assert self.client.wait(1, 20_000) == 1

    @contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def stop(self):
        self.process.kill()
        self.process.wait()


class RedisCluster:
    """Three primaries that share the slots evenly."""

    def __init__(self, folder):
        buses = [free_port() for _ in range(3)]
        self.nodes = [Redis(folder / str(bus), "--cluster-enabled", "yes", "--cluster-port", bus) for bus in buses]
        self.url = f"redis+cluster://127.0.0.1:{self.nodes[0].port}"
        for number, node in enumerate(self.nodes):
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            node.client.execute_command("CLUSTER", "ADDSLOTS", *range(number * 16384 // 3, (number + 1) * 16384 // 3))
        for node in self.nodes[1:]:
            node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", self.nodes[0].port, buses[0])
        wait_until(lambda: all(node.client.cluster("info")["cluster_state"] == "ok" for node in self.nodes))

    def add_replica(self, primary):
        bus, name = free_port(), primary.client.execute_command("CLUSTER", "MYID")
        replica = Redis(primary.folder / "replica", "--cluster-enabled", "yes", "--cluster-port", bus)
        self.nodes.append(replica)
        for node in self.nodes[:-1]:
            node.client.execute_command("CLUSTER", "MEET", "127.0.0.1", replica.port, bus)
        wait_until(lambda: all(len(node.client.cluster("nodes")) == len(self.nodes) for node in self.nodes))
        wait_until(lambda: replica.client.cluster("info")["cluster_slots_assigned"] == "16384")
        replica.client.execute_command("CLUSTER", "REPLICATE", name)
        primary.wait_for_replica()
        wait_until(lambda: all("slave" in str(node.client.cluster("nodes")) for node in self.nodes))
        return replica

    def stop(self):
        for node in self.nodes:
            node.stop()


class Nginx:
    """Runs the directives of an `http` block, which must listen on `port`. `http` is a client for it."""

    def __init__(self, folder, port, directives):
        # Debian leaves sbin out of an ordinary user's PATH.
        program = need_program(shutil.which("nginx") or "/usr/sbin/nginx")
        self.port, self.url = port, f"http://127.0.0.1:{port}"
        # The built-in places for these belong to root.
        folders = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "scgi", "uwsgi"))
        (folder / "nginx.conf").write_text(
            "daemon off; master_process off; pid nginx.pid; events {}\n"
            f"http {{ access_log off; {folders}\n{directives} }}"
        )
        self.process = subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        wait_until(self._listens)
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)

    def _listens(self):
        assert self.process.poll() is None
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def stop(self):
        self.http.close()
        self.process.kill()
        self.process.wait()
