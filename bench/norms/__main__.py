"""The command line behind `./dev bench`, whose --help describes the options."""

import argparse
import platform
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from . import chart, tables
from .figures import failures
from .measure import Program, ProgramError, describe_machine, measure, usable_cores
from .results import OURS, STREAMING_MEMCPY, Results

ROOT = Path(__file__).resolve().parents[2]
CHART = "bandwidth.png"
RESULTS_HEADING = "\n## Results\n"


def thread_counts(text: str) -> list[int]:
    cores = usable_cores()
    if text == "all":
        return sorted({cores, *(1 << power for power in range(cores.bit_length()))})
    if not all(part.isdecimal() and 1 <= int(part) <= cores for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"takes counts from 1 to {cores}, not '{text}'")
    return sorted(set(map(int, text.split(","))))


def names(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, text.split(","))))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench", usage="%(prog)s [OPTIONS]; see %(prog)s --help", allow_abbrev=False
    )
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--peers", type=names, default=[])
    parser.add_argument("--filter", default="")
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--threads", type=thread_counts, default=f"1,{usable_cores()}")
    parser.add_argument("--targets", type=names, default=[])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--out", type=Path, default=ROOT / "build/bench/results")
    parser.add_argument("--report", type=Path)
    parser.add_argument("--docs", action="store_true")
    parser.add_argument("--check-options", action="store_true")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    try:
        re.compile(options.filter)
    except re.error as error:
        parser.error(f"--filter is not a regular expression: {error}")
    return options


def further_targets(options: argparse.Namespace, ours: Program) -> list[str]:
    listing = [options.programs / f"bench_{OURS}", "--list-targets"]
    available = subprocess.check_output(listing, text=True).split()
    wanted = available if options.targets == ["all"] else options.targets
    for target in wanted:
        if target not in available:
            raise ValueError(f"this CPU's targets are {', '.join(available)}, not '{target}'")
    return [target for target in wanted if not ours.version.endswith(f", {target}")]


def start_programs(options: argparse.Namespace, stack: ExitStack) -> list[Program]:
    """fusenorm comes first. A peer that cannot start is left out."""
    programs: list[Program] = []

    def start(name: str, only: str = "", **environment: str) -> None:
        path = options.programs / f"bench_{name.split()[0]}"
        programs.append(Program(name, path, options.threads, environment, only))
        stack.callback(programs[-1].close)

    start(OURS)
    for target in further_targets(options, programs[0]):
        start(f"{OURS} {target}", "^rows/", FUSENORM_TARGET=target)
    for peer in options.peers:
        try:
            start(peer)
        except (FileNotFoundError, ProgramError) as error:
            print(f"bench: going on without {peer}: {error}", file=sys.stderr)
    for name in ("unfused", "loops", "memcpy"):
        start(name)
    if platform.machine() == "x86_64" and programs[-1].version.startswith("glibc"):
        # glibc may misjudge a virtual machine's cache, and never use its streaming stores.
        tunable = "glibc.cpu.x86_non_temporal_threshold=0x100000"
        start(STREAMING_MEMCPY, "^(rows/.*/8192x|scale/)", GLIBC_TUNABLES=tunable)
    return programs


def run_programs(options: argparse.Namespace) -> Results | None:
    with ExitStack() as stack:
        programs = start_programs(options, stack)
        cases = [case for case in programs[0].cases if re.search(options.filter, str(case))]
        if not cases:
            raise ValueError(f"no case matches '{options.filter}'; --list names them")
        if options.list:
            print(*cases, sep="\n")
            return None
        options.out.mkdir(parents=True, exist_ok=True)
        results = Results(describe_machine(), programs[0].cache_bytes, options.rounds)
        results.filter = options.filter
        results.versions = {program.name: program.version for program in programs}
        results.missing = [peer for peer in options.peers if peer not in results.versions]
        measure(cases, programs, results)
    results.save(options.out / "results.json")
    return results


def update_docs(docs: Path, report: str, image: Path) -> None:
    """Replaces the last section of benchmarks.md, and the chart beside it."""
    page = docs / "benchmarks.md"
    method = page.read_text().partition(RESULTS_HEADING)[0]
    shutil.copyfile(image, docs / CHART)
    page.write_text(f"{method}{RESULTS_HEADING}\n{report}")


def main() -> None:
    options = parse_options()
    if options.check_options:
        return
    results = Results.load(options.report) if options.report else run_programs(options)
    if results is None:
        return
    options.out.mkdir(parents=True, exist_ok=True)
    image = options.out / CHART
    image.unlink(missing_ok=True)
    report = tables.report(results, CHART if chart.draw(results, image) else None)
    (options.out / "report.md").write_text(f"# Norm benchmark\n\n{report}")
    if results.filter:
        print(tables.details(results), end="\n\n")
    print(tables.summary(results, with_unmeasured=False))
    print(f"\nThe full report is {options.out / 'report.md'}")
    if wrong := failures(results):
        raise ValueError("\n".join(wrong))
    if options.docs:
        if results.filter:
            raise ValueError("--docs needs a whole run, and this one was filtered")
        update_docs(ROOT / "docs", report, image)


if __name__ == "__main__":
    # As an exception, so that the stopped programs are ended on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except (OSError, ProgramError, ValueError) as failure:
        sys.exit(f"bench: {failure}")
    except KeyboardInterrupt:
        sys.exit("bench: interrupted")
