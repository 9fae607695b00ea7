"""Calls into a script that runs in a peer's environment."""

import os
import subprocess
from collections.abc import Mapping
from typing import Any

from benchmarks.bench import Bench
from benchmarks.environments import PEERS
from benchmarks.peers.channel import receive, send


class Worker:
    def __init__(self, bench: Bench, peer: str, module: str, variables: Mapping[str, str] = {}) -> None:
        command = [str(bench.python_of(peer)), str(PEERS / "channel.py"), module]
        environment = os.environ | {"OMP_NUM_THREADS": "1", **variables}
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self._process: Any = bench.cleanup.enter_context(process)

    def timed(self, function: str, *arguments: Any) -> tuple[float, Any]:
        """The time is taken inside the peer's process, so the pipe costs it nothing."""
        send(self._process.stdin, (function, arguments))
        seconds, result = receive(self._process.stdout)
        return seconds, result

    def call(self, function: str, *arguments: Any) -> Any:
        return self.timed(function, *arguments)[1]
