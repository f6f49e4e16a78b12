"""A host's samples in a data file for each CPU, and the tables that its page makes of them.

A case is named "ROW, COLUMN". A page asks for a table with `<!-- figures: REGEX -->`, and ends it
with `<!-- end -->`. The table has the cases that match, with our gain over the first variant.
After `REGEX over A, B` each cell has our gains over those variants instead.
"""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from bench.driver.machine import describe_machine
from bench.driver.markdown import Row, paragraphs, ratio, tables

PAGES = {
    "llama": "docs/llama-cpp.md",
    "product": "docs/product.md",
    "attention": "docs/attention.md",
    "backward": "docs/pytorch.md",
    "accelerate": "docs/accelerate.md",
    "estimates": "docs/estimates.md",
    "models": "docs/model-benchmarks.md",
    "norms-alone": "docs/embedding.md",
}
LIMIT, ERROR, SPILLS = "the limit", "error", "spills"
Samples = dict[str, list[float]]  # By variant: the peer's, ours, and perhaps others.
_FIGURES = re.compile(r"(<!-- figures: (.*?)(?: over (.*?))? -->\n).*?(?=<!-- end -->)", re.DOTALL)


class Case(NamedTuple):
    name: str
    samples: Samples  # In seconds or, from an estimator, in cycles.
    estimator: str | None


def read(output: str) -> list[Case]:
    """From a program's lines: {"case", "seconds"} if timed, or {"case", "cycles", "by"}."""
    return [
        Case(line["case"], line["cycles" if "by" in line else "seconds"], line.get("by"))
        for line in map(json.loads, output.splitlines())
    ]


def gain(theirs: Sequence[float], ours: Sequence[float]) -> float:
    """The median ratio within a round, which drift affects least."""
    return median(old / new for old, new in zip(theirs, ours, strict=True))


def save(host: str, output: str, root: Path, prefix: str = "") -> None:
    """Cases that did not run keep their samples."""
    if not (ran := read(output)):
        return
    machine = f"By {ran[0].estimator}" if ran[0].estimator else describe_machine()
    if target := os.environ.get("FUSENORM_TARGET"):
        machine += f", held to {target}"
    name = "-".join(re.findall("[a-z0-9]+", machine.lower().replace("(virtual machine)", "")))
    path = root / f"bench/results/{host}/{name}.json"
    cases = json.loads(path.read_text())["cases"] if path.exists() else {}
    for case in ran:
        cases[prefix + case.name] = {
            variant: [float(f"{each:.4g}") for each in samples]
            for variant, samples in case.samples.items()
        }
    lines = ",\n".join(f"{json.dumps(case)}: {json.dumps(each)}" for case, each in cases.items())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'{{"machine": {json.dumps(machine)}, "cases": {{\n{lines}\n}}}}\n')


def table(machine: str, cases: dict[str, Samples], rivals: Sequence[str]) -> str:
    rows: dict[str, Row] = {}
    columns: dict[str, list[list[float]]] = {}
    for case, samples in cases.items():
        name, column = case.split(", ", 1)
        first, ours, *_ = samples.values()
        gains = [gain(theirs, ours) for theirs in [samples[each] for each in rivals] or [first]]
        columns.setdefault(column, []).append(gains)
        share = f" ({gain(samples[LIMIT], ours):.0%})" if LIMIT in samples else ""
        share += f" ({samples[ERROR][0]:.1g})" if ERROR in samples else ""
        share += "†" if samples.get(SPILLS, [0])[0] else ""
        rows.setdefault(name, {machine: name})[column] = " / ".join(map(ratio, gains)) + share
    if len(rows) > 1 and not any(ERROR in each for each in cases.values()):
        rows[""] = {machine: "Geometric mean"} | {
            column: " / ".join(ratio(geometric_mean(each)) for each in zip(*gains, strict=True))
            for column, gains in columns.items()
        }
    return tables(rows.values())


def page(host: str, root: Path) -> str:
    files = sorted(root.glob(f"bench/results/{host}/*.json"))
    runs = [json.loads(path.read_text()) for path in files]

    def figures(match: re.Match[str]) -> str:
        rivals = match[3].split(", ") if match[3] else []
        made = []
        for run in runs:
            cases = {k: v for k, v in run["cases"].items() if re.search(match[2], k)}
            made.append(table(run["machine"], cases, rivals))
        return f"{match[1]}{paragraphs(*made)}\n"

    return _FIGURES.sub(figures, (root / PAGES[host]).read_text())


def update_docs(host: str, output: str, root: Path, prefix: str = "") -> None:
    save(host, output, root, prefix)
    (root / PAGES[host]).write_text(page(host, root))
