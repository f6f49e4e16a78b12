"""Bandwidth against working-set size, for each type and thread count."""

import statistics
from itertools import cycle
from pathlib import Path

from .results import OURS, STREAMING_MEMCPY, Case, Results, title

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


def draw(results: Results, path: Path) -> bool:
    """Returns False, and draws nothing, if the run has too few sizes for a curve."""
    cases = [case for case in results.cases("rows") if case.op in ("layer_norm", "rms_norm")]
    if len({case.shape for case in cases}) < 2:
        return False
    # Imported here, since it takes longer than a short run does.
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    types = list(dict.fromkeys(case.type for case in cases))
    threads = sorted({case.threads for case in cases})
    figure = Figure(figsize=(4 + 2.7 * len(types), 1.2 + 3 * len(threads)), layout="constrained")
    grid = figure.subplots(len(threads), len(types), sharex=True, sharey=True, squeeze=False)
    further_targets = [program for program in results.versions if program.startswith(f"{OURS} ")]
    target_colors = dict(zip(further_targets, cycle(["#f7a1a1", "#7f1416", "#e377c2"])))
    lines = {}
    for row, count in zip(grid, threads, strict=True):
        for axes, element in zip(row, types, strict=True):
            panel = [case for case in cases if (case.type, case.threads) == (element, count)]
            for program in results.versions:
                if points := curve(results, panel, program):
                    (lines[title(program)],) = axes.plot(
                        *zip(*points, strict=True),
                        {"memcpy": "--", STREAMING_MEMCPY: "x"}.get(program, "o-"),
                        color=_COLORS.get(program) or target_colors[program],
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
        row[0].set_ylabel("GB/s (log scale)")
    figure.suptitle(f"LayerNorm and RMSNorm on {results.machine}")
    figure.supxlabel("Working set: bytes read and written by one call", fontsize="medium")
    figure.legend(lines.values(), lines.keys(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)
    return True
