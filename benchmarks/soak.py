"""Create, update, swap and delete large maps for a long time, and see whether the server's footprint levels off.

python benchmarks/soak.py --minutes 20
"""

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import httpx
import msgspec
import numpy as np
import psutil
from numpy.typing import NDArray

MIB = 1 << 20
UPDATES_PER_ROUND = 20
BATCH = 1000
# A figure has levelled off if its median in the last third is at most this much above that in the middle third.
TOLERANCE = 0.1
REPORTS = 20


class Footprint(NamedTuple):
    memory_mib: float
    open_files: float
    threads: float
    store_mib: float


@contextmanager
def serving(folder: Path) -> Iterator[tuple[psutil.Process, httpx.Client]]:
    command = [sys.executable, "-m", "opserve", "--port", "0", "--log-level", "warning"]
    command += ["--store", f"sqlite:///{folder}/soak.db"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPSERVE_")}
    root = Path(__file__).parent.parent
    with subprocess.Popen(command, cwd=root, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            announcement = next(line for line in server.stdout or () if "listening on" in line)
            url = re.findall(r"http://\S+", announcement)[0]
            headers = {"content-type": "application/msgpack"}
            with httpx.Client(base_url=url, headers=headers, timeout=120, trust_env=False) as http:
                yield psutil.Process(server.pid), http
        finally:
            server.terminate()


def send(http: httpx.Client, method: str, path: str, body: object = None) -> Any:
    response = http.request(method, path, content=None if body is None else msgspec.msgpack.encode(body))
    if not response.is_success:
        sys.exit(f"{method} {path} answered {response.status_code}: {response.text}")
    return msgspec.msgpack.decode(response.content) if response.content else None


def tensor(array: NDArray[np.int64]) -> dict[str, object]:
    return {"dtype": "int64", "data": array.data}


def play_round(http: httpx.Client, number: int, pairs: int) -> None:
    """Build a map under a staging name, change it, swap it in and check it. Every fourth round ends its session."""
    session = f"soak{number // 4}"
    path = f"/v1/sessions/{session}"

    def call(op: str, blob: str, **inputs: NDArray[np.int64]) -> Any:
        named = {"map": {"blob": blob}} | {name: tensor(array) for name, array in inputs.items()}
        return send(http, "POST", f"/v1/ops/{op}?session={session}", {"inputs": named})["outputs"]

    keys = np.arange(pairs, dtype=np.int64) * 7919 + number
    values = np.random.default_rng(number).integers(1 << 40, size=pairs)
    half = pairs // 2
    staged = {"key_dtype": "int64", "value_dtype": "int64", "keys": keys[:half].data, "values": values[:half].data}
    send(http, "PUT", f"{path}/blobs/staged", staged)
    call("MapUpdate", "staged", keys=keys[half:], values=values[half:])
    send(http, "POST", f"{path}/rename", {"blobs": {"staged": "live"} | ({"live": "previous"} if number % 4 else {})})
    for start in range(0, UPDATES_PER_ROUND * BATCH, BATCH):
        batch = slice(start, start + BATCH)
        values[batch] += 1
        call("MapUpdate", "live", keys=keys[batch], values=values[batch])
    # Overwriting this much makes the log long enough to be compacted.
    values[half:] += 1
    call("MapUpdate", "live", keys=keys[half:], values=values[half:])
    call("MapErase", "live", keys=keys[:BATCH])
    values[:BATCH] = -1
    if call("MapLookup", "live", keys=keys[::10].copy())["values"]["data"] != values[::10].tobytes():
        sys.exit(f"Round {number} looked up wrong values.")
    if number % 4 == 2:
        send(http, "DELETE", f"{path}/blobs/previous")
    if number % 4 == 3:
        send(http, "DELETE", path)


def measure(server: psutil.Process, folder: Path) -> Footprint:
    stored = sum(file.stat().st_size for file in folder.iterdir())
    return Footprint(server.memory_info().rss / MIB, server.num_fds(), server.num_threads(), stored / MIB)


def peak(samples: list[Footprint]) -> Footprint:
    return Footprint(*map(max, zip(*samples, strict=True)))


def soak(minutes: float, pause: float, pairs: int) -> list[Footprint]:
    """Give the peak footprint of each session's life."""
    peaks: list[Footprint] = []
    with tempfile.TemporaryDirectory(prefix="opserve-soak-") as folder, serving(Path(folder)) as (server, http):
        print(*(f"{name:>11}" for name in ("minutes", "rounds", *Footprint._fields)), flush=True)
        started, reported, rounds = time.monotonic(), 0, itertools.count()
        elapsed, cpu_at_start = 0.0, sum(server.cpu_times()[:2])
        while elapsed < minutes:
            samples = []
            for number in itertools.islice(rounds, 4):
                play_round(http, number, pairs)
                samples.append(measure(server, Path(folder)))
                time.sleep(pause)
            peaks.append(peak(samples))
            elapsed = (time.monotonic() - started) / 60
            if elapsed >= reported * minutes / REPORTS:
                reported += 1
                print(*(f"{figure:11.1f}" for figure in (elapsed, 4 * len(peaks), *peaks[-1])), flush=True)
        print(f"The server used {(sum(server.cpu_times()[:2]) - cpu_at_start) / (elapsed * 60):.0%} of a core.")
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--pause", type=float, default=2, help="seconds between rounds")
    parser.add_argument("--pairs", type=int, default=1_000_000)
    options = parser.parse_args()
    peaks = soak(options.minutes, options.pause, options.pairs)
    third = len(peaks) // 3
    if not third:
        sys.exit("That was too short to tell; raise --minutes.")
    growing = False
    for name, series in zip(Footprint._fields, zip(*peaks, strict=True), strict=True):
        middle, last = median(series[-2 * third : -third]), median(series[-third:])
        grows = last > middle * (1 + TOLERANCE)
        growing |= grows
        verdict = "still grows" if grows else "levels off"
        print(f"{name}: {middle:.0f} in the middle third, {last:.0f} in the last, {max(series):.0f} at most: {verdict}")
    sys.exit(growing)


if __name__ == "__main__":
    main()
