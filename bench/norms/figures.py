"""The comparisons that sum up a run. Between them they leave out no loss."""

import math
from collections.abc import Iterable, Iterator, Sequence

from bench.driver.options import PEERS

from .results import OURS, PREPARED, STREAMING_MEMCPY, Case, Results

Ratios = dict[Case, float]  # Above 1, fusenorm is the faster.
Comparison = tuple[str, str, Ratios]  # Over what, and at which cases.
_QUANTIZED = {"q8_0": "Q8_0", "q8_k": "Q8_K", "int8": "int8", "int8_fixed": "int8"}


def speedups(
    results: Results, cases: Iterable[Case], rivals: Sequence[str], us: str = OURS
) -> Ratios:
    """fusenorm over the fastest rival that is right, for each case that has one."""
    ratios = {}
    for case in cases:
        times = [timing.median for name in rivals if (timing := results.timing(case, name))]
        if times and (ours := results.timing(case, us)):
            ratios[case] = min(times) / ours.median
    return ratios


def _over_ourselves(results: Results, pairs: Iterable[tuple[Case, Case]]) -> Ratios:
    """fusenorm's speed per element at the first case of each pair, over that at the second."""
    ratios = {}
    for case, base in pairs:
        ours, theirs = results.timing(case, OURS), results.timing(base, OURS)
        if case != base and ours and theirs:
            ratios[case] = theirs.median / ours.median * (_elements(case) / _elements(base))
    return ratios


def _elements(case: Case) -> int:
    return math.prod(map(int, case.shape.partition("-")[0].split("x")))


def comparisons(results: Results) -> Iterator[Comparison]:
    def over(rival: str, programs: Sequence[str], sets: dict[str, list[Case]]) -> list[Comparison]:
        return [(rival, name, speedups(results, cases, programs)) for name, cases in sets.items()]

    rows, scale = results.cases("rows"), results.cases("scale")
    several = [case for case in rows if not case.shape.startswith("1x")]
    special = {"odd width, asleep, large mean": results.cases("odd", "asleep", "large_mean")}
    libraries = {
        **{
            f"{t}, several rows": [c for c in several if c.type == t]
            for t in ("f32", "bf16", "f16")
        },
        "one row": [case for case in rows if case not in several],
        "channel norms": results.cases("channels"),
    }
    yield from over("the fastest library", PEERS, libraries | special)
    lone = [case for case in rows if case not in several]
    yield "plain loops", "one row, prepared", speedups(results, lone, ["loops"], PREPARED)
    loops = {
        "one row of up to 1,536": [case for case in lone if _elements(case) <= 1536],
        "one longer row": [case for case in lone if _elements(case) > 1536],
        "several rows": several,
    }
    yield from over("plain loops", ["loops"], loops | special)

    fusions: dict[str, list[Case]] = {}
    for case in results.cases("fusion"):
        fusions.setdefault(f"{_QUANTIZED.get(case.option, 'float')} output", []).append(case)
    for case in results.cases("block_fusion"):
        fusions.setdefault(f"`{case.option}`", []).append(case)
    yield from over("unfused passes", ["unfused"], fusions)

    cache = results.cache_bytes
    large = [case for case in rows if (t := results.timing(case, OURS)) and 0 < cache < t.bytes]
    past = {"row norms past the cache": large, "8192x4096 and 81920x4096": scale}
    cached = {
        f"{t}, several rows in cache": [c for c in several if c.type == t and c not in large]
        for t in ("f32", "bf16", "f16")
    }
    rest = [case for case in results.timings if case not in several + scale]
    yield from over("memcpy", ["memcpy"], cached | past | {"all other cases": rest})
    yield from over(STREAMING_MEMCPY, [STREAMING_MEMCPY], past)

    pairs = {
        ("one thread", "several threads"): [(c, c._replace(threads=1)) for c in results.timings],
        ("always splitting", "the pool's choice"): [
            (c, c._replace(op=f"{c.op}.always_split")) for c in results.timings
        ],
        ("8192x4096, per element", "81920x4096"): [
            (c, c._replace(shape="8192x4096")) for c in scale
        ],
    }
    for (rival, name), each in pairs.items():
        yield rival, name, _over_ourselves(results, each)
