"""The options of `./dev bench --models`."""

import argparse
import os
import re
from pathlib import Path

from .cases import MODELS
from .measure import measure_memory, run_race
from .report import report
from .workers import ENGINES, Launcher

CASES = [
    f"{model.name}/{name}"
    for model in MODELS
    for name in (*(work.name for work in model.works), "memory")
]


def parse_options() -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        prog="./dev bench --models",
        description="Times published models on fusenorm, transformers and llama.cpp, in turn.",
        epilog=f"cases: {', '.join(CASES)}",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--engines", default=",".join(ENGINES), metavar="LIST", help="default: %(default)s")
    add("--filter", default="", metavar="REGEX", help="only the cases whose names match")
    add("--threads", type=int, default=cores, metavar="N", help="default: all %(default)s cores")
    add("--rounds", type=int, default=7, metavar="N", help="turns for each engine; default: 7")
    add("--no-build", action="store_true", help="time the programs as they were last built")
    add("--print-engines", action="store_true", help=argparse.SUPPRESS)
    add("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    add("--work", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()

    options.engines = list(dict.fromkeys(options.engines.split(",")))
    if not set(options.engines) <= set(ENGINES):
        parser.error(f"--engines takes a list from {','.join(ENGINES)}")
    if options.rounds < 1 or not 1 <= options.threads <= cores:
        parser.error(f"--rounds must be at least 1, and --threads from 1 to {cores}")
    try:
        options.cases = [case for case in CASES if re.search(options.filter, case)]
    except re.error as error:
        parser.error(f"--filter is not a regular expression: {error}")
    if not options.cases:
        parser.error(f"--filter matches none of {', '.join(CASES)}")
    return options


def main() -> None:
    options = parse_options()
    if options.print_engines:
        print(*options.engines)
        return
    launcher = Launcher(options.programs, options.work, options.threads)
    races = [
        run_race(launcher, model, work, options.engines, options.rounds)
        for model in MODELS
        for work in model.works
        if f"{model.name}/{work.name}" in options.cases
    ]
    memories = [
        measure_memory(launcher, model, work)
        for model in MODELS
        for work in model.memory_works
        if f"{model.name}/memory" in options.cases and "fusenorm" in options.engines
    ]
    text = report(races, memories, options.threads)
    (options.work / "report.md").write_text(text)
    print(text, end="")


main()
