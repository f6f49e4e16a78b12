"""A run on disk, as JSON with a line for each case, and the page that is made from such files.

results.json has every sample. A CPU's data file is the same, with each median as the one sample.
"""

import json
import re
from pathlib import Path

from bench.driver.markdown import paragraphs
from bench.driver.programs import Timing

from . import chart, tables
from .results import Case, Results

# The part of docs/benchmarks.md that is generated: from this heading to the next of its level.
FIGURES = re.compile(r"(?<=\n## Figures\n\n).*?(?=\n\n## )", re.DOTALL)


def save(results: Results, path: Path, medians: bool = False) -> None:
    def fields(timing: Timing) -> dict[str, object]:
        median = {"seconds": [float(f"{timing.median:.5g}")]} if medians and timing.seconds else {}
        return {k: v for k, v in (vars(timing) | median).items() if v != getattr(Timing(), k)}

    run = json.dumps({key: value for key, value in vars(results).items() if key != "timings"})
    cases = ",\n".join(
        f'"{c}": {json.dumps(t, default=fields)}' for c, t in results.timings.items()
    )
    path.write_text(f'{run[:-1]}, "timings": {{\n{cases}\n}}}}\n')


def load(path: Path) -> Results:
    try:
        fields = json.loads(path.read_text())
        fields["timings"] = {
            Case.parse(name): {program: Timing(**t) for program, t in by_program.items()}
            for name, by_program in fields["timings"].items()
        }
        return Results(**fields)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a run's results.json: {error!r}") from error


def recorded_runs(data: Path) -> list[Results]:
    return [load(path) for path in sorted(data.glob("*.json"))]


def page_figures(runs: list[Results]) -> str:
    return paragraphs(*(f"### {run.cpu}\n\n{tables.summary(run)}" for run in runs), chart.MARKDOWN)


def update_docs(results: Results, data: Path, docs: Path) -> None:
    """Replaces this CPU's data file, then makes the page's figures and chart from all of them."""
    page = docs / "benchmarks.md"
    if results.filter:
        raise ValueError("--docs needs a whole run, and this one was filtered")
    if len(around := FIGURES.split(page.read_text())) != 2:
        raise ValueError(f"{page} needs one section '## Figures', and another after it")
    name = "-".join(re.findall("[a-z0-9]+", results.cpu.lower()))
    save(results, data / f"{name}.json", medians=True)
    runs = recorded_runs(data)
    chart.draw(runs, docs)
    page.write_text(page_figures(runs).join(around))
