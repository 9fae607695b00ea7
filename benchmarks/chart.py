"""The README's chart: how many times faster opserve is than the best peer."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

from benchmarks.results import Row
from benchmarks.suites import http, kernels

_PANELS = {
    "http": (http.TABLE, "Over HTTP, beside the best peer"),
    "kernels": (kernels.TABLE, "In process, beside Caffe2's C++"),
}
# Longer bars are cut, so that they do not flatten the others.
_LONGEST = 16
_BAR, _INK = "#2a6fb0", "#333333"


def draw(rows: Mapping[str, Sequence[Row]], path: Path) -> None:
    # Without the salt and the date, equal results would not give an equal file.
    with mpl.rc_context({"font.size": 9, "svg.hashsalt": "opserve", "text.color": _INK}):
        figure = Figure((10, 4.8), layout="constrained")
        figure.suptitle(f"Times faster than the peer (dashed line: level; bars stop at {_LONGEST}x)", fontsize=12)
        for position, (suite, (table, title)) in enumerate(_PANELS.items(), 1):
            scores = {row.name: row.score for row in rows.get(suite, ()) if row.table == table and row.score}
            axes = figure.add_subplot(1, len(_PANELS), position)
            bars = axes.barh(list(scores), [min(score.value, _LONGEST) for score in scores.values()], color=_BAR)
            labels = [str(score).removesuffix(" Caffe2") for score in scores.values()]
            axes.bar_label(bars, labels, padding=3, fontsize=8, bbox={"color": "white", "pad": 0})
            axes.axvline(1, color=_INK, linewidth=0.8, linestyle="--")
            axes.set_title(title, loc="left")
            axes.set_xticks([])
            axes.margins(x=0.3, y=0.01)
            axes.invert_yaxis()
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
        figure.savefig(path, metadata={"Date": None})
