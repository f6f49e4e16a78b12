"""Fails unless the short run in the folder given has every program, right, and a whole report."""

import sys
from pathlib import Path

from bench.norms.figures import headline_figures
from bench.norms.results import LIBRARIES, OURS, Results


def main(folder: Path) -> None:
    results = Results.load(folder / "results.json")
    timed = set()
    for case, timings in results.timings.items():
        assert results.timing(case, OURS), f"fusenorm has no right answer at {case}"
        for program, timing in timings.items():
            assert not timing.wrong or case.suite == "large_mean", f"{program} is wrong at {case}"
            if timing.right:
                assert min(timing.seconds) > 0, f"{program} has no time at {case}"
                timed.add(program)
    absent = {*LIBRARIES, "unfused", "loops", "memcpy"} - timed
    assert not absent, f"not timed: {sorted(absent)}"

    report = (folder / "report.md").read_text()
    for figure in headline_figures(results):
        needs_large_case = any(words in figure.name for words in ("x4096", "last-level cache"))
        assert figure.value or needs_large_case, f"no figure for: {figure.name}"
        assert figure.name in report
    for case in results.cases("rows", "channels", "fusion"):
        assert f"| {case.op} | {case.type} | {case.shape} | {case.threads} |" in report
    assert (folder / "bandwidth.png").read_bytes().startswith(b"\x89PNG")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
