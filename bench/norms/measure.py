"""Runs the programs side by side, one awake at a time, through each case in turn."""

import itertools
import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.driver.turns import Worker, rotation

from .results import Case, Results, Timing

# A program with very long calls stops early, so that it cannot take over the run.
FEWEST_ROUNDS = 3
ENOUGH_SECONDS = 0.2


class Program(Worker):
    """Between turns it is stopped, so that its idle threads cannot spin against another's."""

    def __init__(self, name: str, path: Path, threads: list[int], only: str = "", **env: str):
        super().__init__(name, [path, "--serve", f"--threads={','.join(map(str, threads))}"], env)
        hello = self.reply("starting")
        self.version: str = hello["version"]
        self.cache_bytes: int = hello["cache_bytes"]
        self.cases = [Case.parse(case) for case in hello["cases"] if re.search(only, case)]

    def reply(self, doing: str) -> Any:
        self.process.send_signal(signal.SIGCONT)
        answer = super().reply(doing)
        self.process.send_signal(signal.SIGSTOP)
        return answer


def _measure_together(cases: list[Case], programs: Sequence[Program], results: Results) -> None:
    turns = [(case, program) for program in programs for case in cases if case in program.cases]
    for rounds_done, (case, program) in rotation(turns, range(results.rounds)):
        timings = results.timings.setdefault(case, {})
        earlier = timings.get(program.name, Timing())
        enough = rounds_done >= FEWEST_ROUNDS and sum(earlier.seconds) >= ENOUGH_SECONDS
        if enough or earlier.unsupported:
            continue
        timing = timings[program.name] = Timing(**program.ask(str(case)))
        timing.seconds = earlier.seconds + [float(f"{each:.4g}") for each in timing.seconds]
        timing.page_faults += earlier.page_faults


def measure(cases: Sequence[Case], programs: Sequence[Program], results: Results) -> None:
    """Adds timings to `results`. All thread counts of a case share its rounds."""
    groups = [list(group) for _, group in itertools.groupby(cases, key=lambda case: case[:-1])]
    for index, group in enumerate(groups, 1):
        print(f"[{index}/{len(groups)}] {str(group[0]).rpartition('/')[0]}", file=sys.stderr)
        _measure_together(group, programs, results)
        for program in programs:
            if program.cases and program.cases[-1] in group:
                program.close()  # Its memory is of more use to the largest cases, which come last.
