"""A run as Markdown."""

from collections import Counter
from math import inf
from statistics import geometric_mean

from bench.driver.markdown import microseconds, paragraphs, ratio, tables
from bench.driver.options import PEERS
from bench.driver.programs import Timing

from .figures import comparisons, speedups
from .results import OURS, Results, title


def _marked_ratio(value: float) -> str:
    return ratio(value) if value >= 1 else f"**{ratio(value)}**"


def _error(timing: Timing) -> str:
    return "NaN" if timing.error is None else f"{timing.error:.0e}"


def _cell(timing: Timing) -> str:
    if timing.unsupported:
        return "n/a"
    return microseconds(timing.median) + f" (wrong by {_error(timing)})" * timing.wrong


def _topic_table(results: Results, topic: str) -> str:
    cases = results.cases(topic)
    ratios = speedups(results, cases, PEERS) or speedups(results, cases, ["loops", "unfused"])
    rows = []
    for case in cases:
        ours = results.timing(case, OURS)
        row = {"Op": case.op, "Type": case.type, "Shape": case.shape, "Threads": str(case.threads)}
        row["GB/s"] = f"{ours.bytes / ours.median / 1e9:.1f}" if ours else ""
        row |= {"Ratio": _marked_ratio(ratios[case])} if case in ratios else {}
        rows.append(row | {title(name): _cell(t) for name, t in results.timings[case].items()})
    return f"## {topic}\n\n{tables(rows)}"


def _notes(results: Results) -> list[str]:
    notes = [f"{title(peer)} could not be had, and is in no ratio." for peer in results.missing]
    if results.filter:
        notes.append(f"Only the cases that match `{results.filter}` were run.")
    fusions = speedups(results, results.cases("fusion"), ["unfused"])
    if losing := dict.fromkeys(f"`{case.op}`" for case, gain in fusions.items() if gain < 1):
        notes.append(f"Fusions that lose to their unfused passes: {', '.join(losing)}.")
    errors: dict[str, list[Timing]] = {}
    counts: Counter[tuple[str, str]] = Counter()
    for case, timings in results.timings.items():
        for program, timing in timings.items():
            if timing.unsupported:
                counts[program, f"could not run ({timing.unsupported})"] += 1
            elif case.topic == "large_mean" and program != "memcpy":
                errors.setdefault(title(program), []).append(timing)
            elif timing.wrong:
                counts[program, "gave a wrong answer, which is in no ratio"] += 1
    if errors:
        worst = (
            f"{name} {_error(max(each, key=lambda t: inf if t.error is None else t.error))}"
            for name, each in errors.items()
        )
        notes.append(f"The largest error at a mean of 10,000: {', '.join(worst)}.")
    return notes + [
        f"{title(program)}, in {count} case{'s' * (count > 1)}: {what}."
        for (program, what), count in counts.items()
    ]


def summary(results: Results) -> str:
    peers = {name: v for name, v in results.versions.items() if v != results.versions.get(OURS)}
    versions = "; ".join(f"{title(name)} ({version})" for name, version in peers.items())
    rows = []
    for rival, name, ratios in comparisons(results):
        if gains := list(ratios.values()):
            row = {"Over": rival, "Cases": name}
            row["Geometric mean"] = _marked_ratio(geometric_mean(gains))
            row["Worst"] = _marked_ratio(min(gains))
            row["Losses"] = f"{sum(gain < 1 for gain in gains)} of {len(gains)}"
            rows.append(row | {"Worst case": f"`{min(ratios, key=ratios.__getitem__)}`"})
    return paragraphs(
        f"Timed on {results.machine}, with a last-level cache of {results.cache_bytes >> 20} MiB, "
        f"in {results.rounds} rounds, beside {versions}.",
        tables(rows),
        "\n".join(f"- {note}" for note in _notes(results)),
    )


def details(results: Results) -> str:
    topics = dict.fromkeys(case.topic for case in results.timings)
    return paragraphs(
        "Times are microseconds per call, and GB/s is fusenorm's. The ratio is over the fastest "
        "library or, without one, over the plain loops or the unfused passes. A loss is in bold.",
        *(_topic_table(results, topic) for topic in topics),
    )


def report(results: Results, chart: str) -> str:
    return paragraphs("# Norm benchmark", summary(results), chart, details(results)) + "\n"
