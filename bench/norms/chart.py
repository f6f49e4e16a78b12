"""Bandwidth against working-set size, for each run, type and thread count."""

import statistics
from itertools import cycle
from pathlib import Path

from .results import OURS, STREAMING_MEMCPY, Case, Results, title

_FILE = "bandwidth.png"
MARKDOWN = f"![Bandwidth against working-set size]({_FILE})"
_COLORS = {
    OURS: "#d62728",
    "memcpy": "#000000",
    STREAMING_MEMCPY: "#000000",
    "loops": "#999999",
    "onednn": "#0072b2",
    "aten": "#e69f00",
    "onnxruntime": "#009e73",
    "ggml": "#9467bd",
}


def curve(results: Results, cases: list[Case], program: str) -> list[tuple[int, float]]:
    """(bytes, GB/s) in order of size. Cases of one size share a point, their geometric mean."""
    by_size: dict[int, list[float]] = {}
    for case in cases:
        if timing := results.timing(case, program):
            by_size.setdefault(timing.bytes, []).append(timing.bytes / timing.median / 1e9)
    return [(size, statistics.geometric_mean(by_size[size])) for size in sorted(by_size)]


def _size_label(size: float, _position: int) -> str:
    return f"{size / 2**20:g} MiB" if size >= 2**20 else f"{size / 2**10:g} KiB"


def draw(runs: list[Results], folder: Path) -> str:
    """Returns the Markdown that shows it, or nothing if there are too few sizes for a curve."""
    (folder / _FILE).unlink(missing_ok=True)
    plain = ("layer_norm", "rms_norm")
    cases = dict.fromkeys(case for run in runs for case in run.cases("rows") if case.op in plain)
    if len({case.shape for case in cases}) < 2:
        return ""
    # Imported here, since it takes longer than a short run does.
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    types = list(dict.fromkeys(case.type for case in cases))
    rows = [(run, n) for run in runs for n in sorted({case.threads for case in run.timings})]
    figure = Figure(figsize=(4 + 2.7 * len(types), 1.2 + 3 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(types), sharex=True, sharey=True, squeeze=False)
    targets = sorted({name for run in runs for name in run.versions} - set(_COLORS) - {"unfused"})
    colors = _COLORS | dict(zip(targets, cycle(["#f7a1a1", "#7f1416", "#e377c2"])))
    lines = {}
    for row, (results, count) in zip(grid, rows, strict=True):
        for axes, element in zip(row, types, strict=True):
            panel = [case for case in cases if (case.type, case.threads) == (element, count)]
            for program in results.versions:
                if points := curve(results, panel, program):
                    (lines[title(program)],) = axes.plot(
                        *zip(*points, strict=True),
                        {"memcpy": "--", STREAMING_MEMCPY: "x"}.get(program, "o-"),
                        color=colors[program],
                        linewidth=2.5 if program == OURS else 1.2,
                        markersize=4 if program == OURS else 3,
                        zorder=3 if program == OURS else 2,
                    )
            if results.cache_bytes:
                lines["last-level cache"] = axes.axvline(results.cache_bytes, color="#bbb", ls=":")
            axes.set_title(f"{element}, {count} thread{'s' * (count > 1)}", fontsize="medium")
            axes.set_xscale("log", base=2)
            axes.set_xticks([2**13, 2**18, 2**23, 2**28])
            axes.xaxis.set_major_formatter(_size_label)
            axes.set_yscale("log", base=2)
            axes.yaxis.set_major_locator(LogLocator(base=2, numticks=20))
            axes.yaxis.set_major_formatter("{x:g}")
            axes.grid(alpha=0.25)
        row[0].set_ylabel(f"{results.cpu}\nGB/s (log scale)")
    figure.suptitle("LayerNorm and RMSNorm")
    figure.supxlabel("Working set: bytes read and written by one call", fontsize="medium")
    figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False)
    figure.savefig(folder / _FILE, dpi=110)
    return MARKDOWN
