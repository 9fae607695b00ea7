"""Measure opserve beside its peers, or write docs/performance.md from the saved results."""

import argparse
import os
import platform
import re
import signal
import sys
from contextlib import ExitStack
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.bench import ALL_CORES, LOAD_CORE, Bench, pinned
from benchmarks.report import SUITES, shown, write_report
from benchmarks.results import OURS, RESULTS, TRIALS, Results


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"{', '.join(SUITES)} (by default all), or report")
    parser.add_argument("--quick", action="store_true", help="small inputs and few rounds, to see that all works")
    parser.add_argument("--only", default="", metavar="SUBSTRING", help="only the cases with this in their name")
    parser.add_argument("--no-peers", action="store_true", help="measure opserve alone")
    options = parser.parse_args()
    if unknown := set(options.suites) - {*SUITES, "report"}:
        parser.error(f"unknown suite {unknown.pop()}")
    # So that the servers are stopped on SIGTERM too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    trial = options.quick or options.no_peers
    folder = TRIALS if trial else RESULTS
    for suite in options.suites or SUITES:
        if suite == "report":
            write_report(folder, folder if trial else Path(__file__).parent.parent / "docs")
        else:
            _run(suite, options, folder / f"{suite}.json")


def _run(suite: str, options: argparse.Namespace, path: Path) -> None:
    started = perf_counter()
    RESULTS.mkdir(exist_ok=True)
    # Stores go beside the results: the system's temporary folder may be in memory, where fsync is free.
    with TemporaryDirectory(prefix=".", dir=RESULTS) as scratch, ExitStack() as cleanup, pinned(LOAD_CORE):
        bench = Bench(options.quick, options.only, not options.no_peers, Path(scratch), cleanup)
        import_module(f"benchmarks.suites.{suite}").run(bench)
    print(f"{suite}: {len(bench.rows)} rows in {perf_counter() - started:.0f} s", file=sys.stderr)
    if bench.rows:
        print(f"## {suite}\n\n{shown(suite, bench.rows, in_full=bool(options.only))}", flush=True)
        results = Results(_machine(), {OURS: _our_versions()} | bench.versions, bench.rows)
        (Results.read(path).updated(results) if options.only and path.exists() else results).write(path)


def _machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{model[1] if model else platform.machine()}, {len(ALL_CORES)} cores, {memory:.0f} GiB, {platform.system()}"


def _our_versions() -> str:
    packages = (f"{name} {version(name)}" for name in ("opserve", "numpy", "numba", "fastapi", "uvicorn", "redis"))
    return ", ".join((*packages, f"Python {platform.python_version()}"))


if __name__ == "__main__":
    main()
