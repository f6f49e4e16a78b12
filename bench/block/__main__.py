"""Has a kernel's programs take turns, and prints their samples as a host's: KERNEL REGEX"""

import json
import re
import sys
from contextlib import ExitStack, closing

from bench.driver import PROGRAMS
from bench.driver.machine import CORES
from bench.driver.programs import Program
from bench.driver.turns import rotation

ROUNDS = {"product": 9, "attention": 5}
# Each variant's name and its program. The peer comes first, and then ours.
_BOTH = {"ggml": "ggml", "fusenorm": "fusenorm", "the limit": "limit"}
VARIANTS = {"product": _BOTH, "attention": _BOTH | {"PyTorch": "aten", "float": "fusenorm"}}


def samples(programs: list[Program], case: str, rounds: int) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {}
    for _, program in rotation(programs, range(rounds)):
        if not (timing := program.take_turn(case)).right:
            sys.exit(f"{program.name} at {case}: {timing.unsupported or 'a wrong answer'}")
        seconds.setdefault(program.name, []).append(timing.median)
    return seconds


def start(name: str, file: str) -> Program:
    environment = {"FUSENORM_BENCH_FLOAT": "1"} if name == "float" else {}
    return Program(name, PROGRAMS / "block" / file, [CORES], "", **environment)


def main(kernel: str, pattern: str) -> None:
    with ExitStack() as stack:
        programs = [
            stack.enter_context(closing(start(name, f"{kernel}_{file}")))
            for name, file in VARIANTS[kernel].items()
        ]
        for case in programs[1].cases:
            if re.search(pattern, name := case.rpartition("/")[0]):
                seconds = samples(programs, case, ROUNDS[kernel])
                print(json.dumps({"case": name, "seconds": seconds}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
