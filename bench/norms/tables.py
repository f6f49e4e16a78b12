"""A run as Markdown."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from .figures import headline_figures
from .results import LIBRARIES, OURS, Case, Results, Timing, title

_SECTIONS = {
    "rows": "LayerNorm and RMSNorm",
    "channels": "GroupNorm, InstanceNorm and BatchNorm",
    "odd": "An odd width",
    "asleep": "After the workers have gone to sleep",
    "large_mean": "Rows with a mean of 10,000",
    "fusion": "Fusions against their unfused steps",
    "scale": "Ten times the size",
}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(row) + " |" for row in [header, *rows]]
    lines.insert(1, "|---" * len(header) + "|")
    return "\n".join(lines)


def microseconds(seconds: float) -> str:
    """To three significant digits, or to the microsecond."""
    value = seconds * 1e6
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def _ratio(value: float) -> str:
    """Rounded down, so that a near miss does not print as its target."""
    return f"{math.floor(value * 100 + 1e-9) / 100:.2f}x"


def _marked_ratio(value: float) -> str:
    return _ratio(value) if value >= 1 else f"**{_ratio(value)}**"


def _cell(timing: Timing | None, with_error: bool = False) -> str:
    if timing is None:
        return ""
    if timing.unsupported:
        return "n/a"
    notes = ["wrong"] if timing.wrong and not with_error else []
    if timing.wrong or (with_error and timing.error):
        notes.append("NaN" if timing.error is None else f"error {timing.error:.0e}")
    return microseconds(timing.median) + (f" ({', '.join(notes)})" if notes else "")


def _suite_table(results: Results, suite: str) -> str:
    cases = results.cases(suite)
    programs = [p for p in results.versions if any(p in results.timings[c] for c in cases)]
    rivals = [p for p in programs if p in LIBRARIES] or [
        p for p in programs if p in ("loops", "unfused")
    ]
    about_error = suite == "large_mean"
    if about_error:
        rivals = []
    header = ["Op", "Type", "Shape", "Threads", "GB/s", *map(title, programs)]
    if rivals:
        header.append("Over " + (title(rivals[0]) if len(rivals) == 1 else "the fastest library"))
    rows = []
    for case in cases:
        ours = results.timing(case, OURS)
        row = [case.op, case.type, case.shape, str(case.threads)]
        row.append(f"{ours.bytes / ours.median / 1e9:.1f}" if ours else "")
        row += [_cell(results.timings[case].get(p), about_error) for p in programs]
        if rivals:
            best = results.fastest(case, rivals)
            row.append(_marked_ratio(best[1]) if best else "")
        rows.append(row)
    return _table(header, rows)


def _sweep_table(results: Results) -> str:
    cases = results.cases("sweep", "sweep_asleep")
    states = {"sweep": "Warm", "sweep_asleep": "Asleep"}
    columns = sorted({(case.suite, case.threads, case.op) for case in cases})
    header = [
        f"{states[suite]}, {threads} thread{'s' * (threads > 1)}{', always split' * ('.' in op)}"
        for suite, threads, op in columns
    ]
    rows = []
    for shape in dict.fromkeys(case.shape for case in cases):
        row = [Case(suite, op, "f32", shape, threads) for suite, threads, op in columns]
        rows.append([shape, *(_cell(results.timings.get(case, {}).get(OURS)) for case in row)])
    return _table(["f32 LayerNorm", *header], rows)


def _caveats(results: Results) -> list[str]:
    notes = [f"{title(peer)} could not be had, and is in no ratio." for peer in results.missing]
    if results.filter:
        notes.append(f"Only the cases that match `{results.filter}` were run.")
    counts: Counter[tuple[str, str]] = Counter()
    for case, timings in results.timings.items():
        for program, timing in timings.items():
            if timing.unsupported:
                counts[program, f"could not run ({timing.unsupported})"] += 1
            elif timing.wrong and case.suite != "large_mean":
                counts[program, "gave a wrong answer, which is in no ratio"] += 1
    return notes + [
        f"{title(program)}, in {count} case{'s' * (count > 1)}: {what}."
        for (program, what), count in counts.items()
    ]


def summary(results: Results, with_unmeasured: bool = True) -> str:
    versions = "; ".join(f"{title(name)} ({version})" for name, version in results.versions.items())
    rows = [
        [
            figure.name,
            "" if figure.target is None else f"{figure.target:.1f}x",
            "" if figure.value is None else _ratio(figure.value),
            figure.verdict,
            str(figure.cases),
            f"`{figure.worst}`" if figure.cases > 1 else "",
        ]
        for figure in headline_figures(results)
        if with_unmeasured or figure.value is not None
    ]
    blocks = [
        f"Timed on {results.machine}, with a last-level cache of {results.cache_bytes >> 20} MiB, "
        f"in {results.rounds} rounds. Programs: {versions}.",
        _table(["Measure", "Target", "Result", "Verdict", "Cases", "Worst case"], rows),
        "\n".join(f"- {note}" for note in _caveats(results)),
    ]
    return "\n\n".join(filter(None, blocks))


def details(results: Results) -> str:
    blocks = [
        "Times are microseconds per call. GB/s is fusenorm's, and a ratio in bold is a loss for it."
    ]
    for suite, heading in _SECTIONS.items():
        if results.cases(suite):
            blocks += [f"### {heading}", _suite_table(results, suite)]
    if results.cases("sweep", "sweep_asleep"):
        blocks += ["### Where threads start to pay", _sweep_table(results)]
    return "\n\n".join(blocks)


def report(results: Results, chart: str | None) -> str:
    image = f"![Bandwidth against working-set size]({chart})" if chart else ""
    return "\n\n".join(filter(None, [summary(results), image, details(results)])) + "\n"
