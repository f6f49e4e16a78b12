"""Runs the programs side by side, one awake at a time, through each case in turn."""

import itertools
import sys
from collections.abc import Sequence

from bench.driver.programs import Program, Timing
from bench.driver.turns import rotation

from .results import Case, Results

# A program with very long calls stops early, so that it cannot take over the run.
FEWEST_ROUNDS = 3
ENOUGH_SECONDS = 0.2


def _measure_together(cases: list[Case], programs: Sequence[Program], results: Results) -> None:
    turns = [
        (case, program) for program in programs for case in cases if str(case) in program.cases
    ]
    for rounds_done, (case, program) in rotation(turns, range(results.rounds)):
        timings = results.timings.setdefault(case, {})
        earlier = timings.get(program.name, Timing())
        enough = rounds_done >= FEWEST_ROUNDS and sum(earlier.seconds) >= ENOUGH_SECONDS
        if enough or earlier.unsupported:
            continue
        timing = timings[program.name] = program.take_turn(str(case))
        timing.seconds = earlier.seconds + [float(f"{each:.4g}") for each in timing.seconds]
        timing.page_faults += earlier.page_faults


def measure(cases: Sequence[Case], programs: Sequence[Program], results: Results) -> None:
    """Adds timings to `results`. All thread counts of a case share its rounds."""
    groups = [list(group) for _, group in itertools.groupby(cases, key=lambda case: case[:-1])]
    for index, group in enumerate(groups, 1):
        print(f"[{index}/{len(groups)}] {str(group[0]).rpartition('/')[0]}", file=sys.stderr)
        _measure_together(group, programs, results)
        for program in programs:
            if program.cases and program.cases[-1] in map(str, group):
                program.close()  # Its memory is of more use to the largest cases, which come last.
