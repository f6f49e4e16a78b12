"""The headline ratios of a run, each beside its target."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .results import LIBRARIES, OURS, STREAMING_MEMCPY, Case, Results

Ratios = dict[Case, float]  # Above 1, fusenorm is the faster.


class Figure(NamedTuple):
    name: str
    target: float | None  # None for a figure that is only context.
    value: float | None  # None if the run had no case for it.
    cases: int
    worst: Case | None
    within_noise: bool = False

    @property
    def verdict(self) -> str:
        if self.value is None:
            return "not measured"
        if self.target is None:
            return ""
        if self.value >= self.target:
            return "met"
        return "within noise" if self.within_noise else "missed"


def speedups(results: Results, cases: Iterable[Case], rivals: Sequence[str]) -> Ratios:
    """fusenorm over the fastest rival that is right, for each case that has one."""
    return {case: best[1] for case in cases if (best := results.fastest(case, rivals))}


def _lowest(name: str, target: float | None, ratios: Ratios) -> Figure:
    worst = min(ratios, key=ratios.__getitem__, default=None)
    return Figure(name, target, ratios[worst] if worst else None, len(ratios), worst)


def _mean(name: str, target: float | None, ratios: Ratios) -> Figure:
    mean = statistics.geometric_mean(ratios.values()) if ratios else None
    return _lowest(name, target, ratios)._replace(value=mean)


def elements(case: Case) -> int:
    return math.prod(map(int, case.shape.partition("-")[0].split("x")))


def _row_norm_figures(results: Results) -> list[Figure]:
    cases = results.cases("rows")
    one_row = [case for case in cases if case.shape.startswith("1x")]
    several = [case for case in cases if case not in one_row]
    beyond_cache = [
        case
        for case in cases
        if (ours := results.timing(case, OURS)) and 0 < results.cache_bytes < ours.bytes
    ]
    return [
        _mean(
            "f32, several rows: over the fastest library, geometric mean",
            1.5,
            speedups(results, (case for case in several if case.type == "f32"), LIBRARIES),
        ),
        _mean(
            "bf16 and f16, several rows: likewise",
            3.5,
            speedups(results, (case for case in several if case.type != "f32"), LIBRARIES),
        ),
        _lowest("The worst single case", 1.0, speedups(results, cases, LIBRARIES)),
        _lowest("One row, the worst case", 2.5, speedups(results, one_row, LIBRARIES)),
        _mean("Over the plain loops, geometric mean", 1.6, speedups(results, cases, ["loops"])),
        _mean(
            "Over the plain loops, f32 alone",
            None,
            speedups(results, (case for case in cases if case.type == "f32"), ["loops"]),
        ),
        _mean(
            "Larger than the last-level cache: over memcpy, geometric mean",
            1.2,
            speedups(results, beyond_cache, ["memcpy"]),
        ),
        _mean(
            "Larger than the last-level cache: over memcpy made to use streaming stores",
            None,
            speedups(results, beyond_cache, [STREAMING_MEMCPY]),
        ),
    ]


def _quantized_figures(results: Results) -> list[Figure]:
    return [
        _lowest(
            f"{name} output: over our norm and then a quantizer, the worst case",
            1.3,
            speedups(
                results, (c for c in results.cases("fusion") if c.option in options), ["unfused"]
            ),
        )
        for name, options in (("Q8_0", ["q8_0"]), ("int8", ["int8", "int8_fixed"]))
    ]


def _onednn_figures(results: Results) -> list[Figure]:
    return [
        _lowest(
            f"f32 LayerNorm, {shape}, one thread: over oneDNN",
            1.3,
            speedups(results, [Case("rows", "layer_norm", "f32", shape, 1)], ["onednn"]),
        )
        for shape in ("128x768", "256x4096", "8192x4096")
    ]


def _channel_figures(results: Results) -> list[Figure]:
    ratios = speedups(results, results.cases("channels"), ["onednn", "aten"])
    name = "GroupNorm, InstanceNorm and BatchNorm"
    return [
        _mean(f"{name}: over the faster of oneDNN and PyTorch, geometric mean", 1.2, ratios),
        _lowest(f"{name}: the worst case", 1.0, ratios),
    ]


def _threads_figure(results: Results) -> Figure:
    """A small call runs the same code at any thread count, so its ratio scatters round 1. A loss
    counts as noise only if the middle halves of the two sets of samples overlap."""
    ratios: Ratios = {}
    clear_losses: Ratios = {}
    for case in results.timings:
        one, many = results.timing(case._replace(threads=1), OURS), results.timing(case, OURS)
        if case.threads > 1 and one and many:
            ratios[case] = one.median / many.median
            if many.quartiles[0] > one.quartiles[1]:
                clear_losses[case] = ratios[case]
    figure = _lowest("Several threads over one, the worst case", 1.0, clear_losses or ratios)
    return figure._replace(cases=len(ratios), within_noise=not clear_losses)


def _scale_figure(results: Results) -> Figure:
    ratios: Ratios = {}
    for case in results.cases("scale"):
        base = case._replace(shape="8192x4096")
        small, large = results.timing(base, OURS), results.timing(case, OURS)
        if case != base and small and large:
            ratios[case] = (small.median / elements(base)) / (large.median / elements(case))
    return _lowest("Speed per element at 81920x4096 over 8192x4096, the worst case", 0.9, ratios)


def headline_figures(results: Results) -> list[Figure]:
    return [
        *_row_norm_figures(results),
        *_quantized_figures(results),
        *_onednn_figures(results),
        *_channel_figures(results),
        _threads_figure(results),
        _scale_figure(results),
    ]


def failures(results: Results) -> list[str]:
    """Wrong answers from code in this repository. The plain loops may lose a large mean."""
    return [
        f"{program} gave a wrong answer at {case}"
        for case, timings in results.timings.items()
        for program, timing in timings.items()
        if timing.wrong
        and program not in LIBRARIES
        and (program, case.suite) != ("loops", "large_mean")
    ]
