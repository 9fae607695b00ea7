"""docs/performance.md, from the saved results."""

import inspect
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from benchmarks.results import Results, Row, tables

SUITES = {
    "offline": "Fitting and transforming",
    "http": "Over HTTP",
    "columns": "Columns of strings",
    "kernels": "Kernels",
    "numeric": "Arithmetic and TopK",
    "frameworks": "The frameworks' hashes",
    "client": "The Python client",
    "store": "The store",
    "maps": "Vectors and histories",
    "wide": "Every operator",
}
_BOUNDS = Path(__file__).parent / "bounds.md"
_METHOD = """\
## Method

`make bench` measures everything here, and `python -m benchmarks report` writes this page. For one case, run for
example `python -m benchmarks http --only "merge, JSON" --no-peers`. Runs with `--no-peers` or `--quick` are kept apart
from the results that this page is written from. `python -m benchmarks wide` sweeps every operator through each
interface.

The benchmarks need Linux, `wrk`, `redis-server`, and Python 3.9 and 3.11. Each peer installs itself on first use, in an
environment of its own under the user's cache folder.

Contenders take turns within one run, and every answer is checked. A figure is the median of the rounds, and ± is half
their interquartile range. Times move between runs, so compare only within a row. A result such as "3x Triton" with a
goal of ≥ means three times as fast as Triton, the best peer in that row; with a goal of ≤, it is a ratio of costs.
opserve runs with its defaults: validation, metrics, a log line for each request, and a durable store.
"""


def shown(suite: str, rows: Sequence[Row], *, in_full: bool = False) -> str:
    """A suite with too many rows to read has a `summary` of them."""
    summary = getattr(import_module(f"benchmarks.suites.{suite}"), "summary", list)
    return tables(rows if in_full else summary(rows))


def write_report(source: Path, target: Path) -> None:
    from benchmarks.chart import draw  # Only the report needs matplotlib.

    results = {suite: Results.read(path) for suite in SUITES if (path := source / f"{suite}.json").exists()}
    if not results:
        raise SystemExit(f"There are no results in {source}. Run `python -m benchmarks` first.")
    draw({suite: each.rows for suite, each in results.items()}, target / "performance.svg")
    parts = ["# Performance\n", "![How many times faster opserve is than the best peer](performance.svg)\n"]
    for suite, each in results.items():
        method = inspect.getdoc(import_module(f"benchmarks.suites.{suite}"))
        parts += [f"## {SUITES[suite]}\n", f"{method}\n", shown(suite, each.rows)]
    if _BOUNDS.exists():
        parts.append(_BOUNDS.read_text())
    versions = {name: pins for each in results.values() for name, pins in each.versions.items()}
    parts += [
        _METHOD,
        f"Hardware: {'; '.join(dict.fromkeys(each.machine for each in results.values()))}.\n",
        "| Environment | Versions |\n| --- | --- |",
        *(f"| {name} | {pins} |" for name, pins in versions.items()),
    ]
    (target / "performance.md").write_text("\n".join(parts) + "\n")
    print(f"Wrote {target / 'performance.md'}")
