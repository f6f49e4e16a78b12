"""Runs the programs side by side, one awake at a time, through each case in turn."""

import itertools
import json
import os
import platform
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .results import Case, Results, Timing

# A program with very long calls stops early, so that it cannot take over the run.
FEWEST_ROUNDS = 3
ENOUGH_SECONDS = 0.2


class ProgramError(RuntimeError):
    pass


class Program:
    """A benchmark program in its serving mode. Between turns it is stopped, so that its idle
    workers cannot spin against another's."""

    def __init__(
        self,
        name: str,
        path: Path,
        threads: Sequence[int],
        environment: Mapping[str, str] | None = None,
        only: str = "",
    ) -> None:
        self.name = name
        self._process = subprocess.Popen(
            [path, "--serve", f"--threads={','.join(map(str, threads))}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, **(environment or {})},
        )
        hello = self._reply("starting")
        self.version: str = hello["version"]
        self.cache_bytes: int = hello["cache_bytes"]
        self.cases = [Case.parse(case) for case in hello["cases"] if re.search(only, case)]

    def _reply(self, doing: str) -> Any:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        if not line:
            raise ProgramError(f"{self.name} ended with status {self._process.wait()} at {doing}")
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def take_turn(self, case: Case) -> Timing:
        assert self._process.stdin is not None
        self._process.stdin.write(f"{case}\n".encode())
        self._process.stdin.flush()
        self._process.send_signal(signal.SIGCONT)
        return Timing(**self._reply(str(case)))

    def close(self) -> None:
        if self._process.returncode is None:
            self._process.kill()
            self._process.communicate()


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    model = re.search(r"^model name\s*: (.*)", text, re.MULTILINE)
    kind = " (virtual machine)" if " hypervisor" in text else ""
    return f"{usable_cores()} cores of {model[1] if model else platform.machine()}{kind}"


def _wants_turn(timing: Timing | None, rounds_done: int) -> bool:
    if timing is None:
        return True
    enough = rounds_done >= FEWEST_ROUNDS and sum(timing.seconds) >= ENOUGH_SECONDS
    return not timing.unsupported and not enough


def _measure_together(cases: list[Case], programs: Sequence[Program], results: Results) -> None:
    turns = [(case, program) for program in programs for case in cases if case in program.cases]
    for round_index in range(results.rounds):
        # Alternate directions, so that no program always follows the same one.
        for case, program in turns[:: -1 if round_index % 2 else 1]:
            timings = results.timings.setdefault(case, {})
            earlier = timings.get(program.name)
            if not _wants_turn(earlier, round_index):
                continue
            timing = timings[program.name] = program.take_turn(case)
            timing.seconds = [float(f"{seconds:.4g}") for seconds in timing.seconds]
            if earlier is not None:
                timing.seconds[:0] = earlier.seconds
                timing.page_faults += earlier.page_faults


def measure(cases: Sequence[Case], programs: Sequence[Program], results: Results) -> None:
    """Adds timings to `results`. All thread counts of a case share its rounds."""
    groups = [list(group) for _, group in itertools.groupby(cases, key=lambda case: case[:-1])]
    start = time.monotonic()
    for index, group in enumerate(groups, 1):
        name = str(group[0]).rpartition("/")[0]
        line = f"[{index}/{len(groups)}, {time.monotonic() - start:.0f} s] {name}"
        print(line, end="\x1b[K\r" if sys.stderr.isatty() else "\n", file=sys.stderr)
        _measure_together(group, programs, results)
        for program in programs:
            if program.cases and program.cases[-1] in group:
                program.close()  # Its memory is of more use to the largest cases, which come last.
    if sys.stderr.isatty():
        print(end="\x1b[K", file=sys.stderr, flush=True)
