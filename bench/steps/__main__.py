"""Has a step's programs take turns, and prints their samples as a host's: STEP REGEX"""

import json
import re
import sys
from contextlib import ExitStack, closing

from bench.driver import PROGRAMS
from bench.driver.machine import CORES
from bench.driver.programs import Program
from bench.driver.turns import rotation

ROUNDS = 9
# Each variant's name and its program. The peer comes first, and then ours.
VARIANTS = {"product": {"ggml": "ggml", "fusenorm": "fusenorm", "the limit": "limit"}}


def samples(programs: list[Program], case: str) -> dict[str, list[float]]:
    seconds: dict[str, list[float]] = {}
    for _, program in rotation([each for each in programs if case in each.cases], range(ROUNDS)):
        if not (timing := program.take_turn(case)).right:
            sys.exit(f"{program.name} at {case}: {timing.unsupported or 'a wrong answer'}")
        seconds.setdefault(program.name, []).append(timing.median)
    return seconds


def main(step: str, pattern: str) -> None:
    with ExitStack() as stack:
        programs = [
            stack.enter_context(closing(Program(name, PROGRAMS / f"steps/{step}_{file}", [CORES])))
            for name, file in VARIANTS[step].items()
        ]
        for case in programs[1].cases:
            if re.search(pattern, name := case.rpartition("/")[0]):
                print(json.dumps({"case": name, "seconds": samples(programs, case)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
