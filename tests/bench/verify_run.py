"""Fails unless the short run in the folder given has every program, right, and a whole report."""

import sys
from pathlib import Path

from bench.driver.options import PEERS
from bench.norms.figures import comparisons
from bench.norms.record import load
from bench.norms.results import OURS


def main(folder: Path) -> None:
    results = load(folder / "results.json")
    timed = set()
    for case, timings in results.timings.items():
        assert results.timing(case, OURS), f"fusenorm has no right answer at {case}"
        for program, timing in timings.items():
            assert not timing.wrong or case.topic == "large_mean", f"{program} is wrong at {case}"
            if timing.right:
                assert min(timing.seconds) > 0, f"{program} has no time at {case}"
                timed.add(program)
    absent = {*PEERS, "unfused", "loops", "memcpy"} - timed
    assert not absent, f"not timed: {sorted(absent)}"

    report = (folder / "report.md").read_text()
    for rival, name, ratios in comparisons(results):
        needs_large_case = "x4096" in name or "past the cache" in name
        assert ratios or needs_large_case, f"no figure over {rival} for {name}"
        assert (f"| {rival} | {name} |" in report) == bool(ratios)
    for case in results.cases("rows", "channels", "fusion", "block_fusion"):
        assert f"| {case.op} | {case.type} | {case.shape} | {case.threads} |" in report
    assert (folder / "bandwidth.png").read_bytes().startswith(b"\x89PNG")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
