"""`./dev bench`: starts the programs, times the cases and writes the report."""

import platform
import subprocess
import sys
from argparse import Namespace
from contextlib import ExitStack

from bench.driver import PROGRAMS, ROOT
from bench.driver.machine import describe_machine
from bench.driver.options import chosen_cases
from bench.driver.programs import Program
from bench.driver.turns import WorkerError

from . import chart, record, tables
from .measure import measure
from .results import OURS, PREPARED, STREAMING_MEMCPY, Case, Results


def further_targets(wanted: list[str], ours: Program) -> list[str]:
    listing = [str(PROGRAMS / f"bench_{OURS}"), "--list-targets"]
    available = subprocess.check_output(listing, text=True).split()
    wanted = available if wanted == ["all"] else wanted
    if unknown := set(wanted) - set(available):
        raise ValueError(f"this CPU's targets are {', '.join(available)}, not '{min(unknown)}'")
    return [target for target in wanted if not ours.version.endswith(f", {target}")]


def start_programs(options: Namespace, stack: ExitStack) -> list[Program]:
    """fusenorm comes first. A peer that cannot start is left out."""
    programs: list[Program] = []

    def start(name: str, only: str = "", **environment: str) -> None:
        path = PROGRAMS / f"bench_{name.split()[0]}"
        programs.append(Program(name, path, options.threads, only, **environment))
        stack.callback(programs[-1].close)

    start(OURS)
    for target in further_targets(options.targets, programs[0]):
        start(f"{OURS} {target}", "^rows/", FUSENORM_TARGET=target)
    for peer in options.peers:
        try:
            start(peer)
        except (FileNotFoundError, WorkerError) as error:
            print(f"bench: going on without {peer}: {error}", file=sys.stderr)
    for name in (PREPARED, "unfused", "loops", "memcpy"):
        start(name)
    if platform.machine() == "x86_64" and programs[-1].version.startswith("glibc"):
        # glibc may misjudge a virtual machine's cache, and never use its streaming stores.
        tunable = "glibc.cpu.x86_non_temporal_threshold=0x100000"
        start(STREAMING_MEMCPY, "^(rows/.*/8192x|scale/)", GLIBC_TUNABLES=tunable)
    return programs


def run_programs(options: Namespace) -> Results:
    with ExitStack() as stack:
        programs = start_programs(options, stack)
        cases = [Case.parse(name) for name in chosen_cases(programs[0].cases, options)]
        results = Results(describe_machine(), programs[0].cache_bytes, options.rounds)
        results.filter = options.filter
        results.versions = {program.name: program.version for program in programs}
        results.missing = [peer for peer in options.peers if peer not in results.versions]
        measure(cases, programs, results)
    record.save(results, options.out / "results.json")
    return results


def run(options: Namespace) -> None:
    results = record.load(options.report) if options.report else run_programs(options)
    image = chart.draw([results], options.out)
    (options.out / "report.md").write_text(tables.report(results, image))
    if results.filter:
        print(tables.details(results), end="\n\n")
    print(f"{tables.summary(results)}\n\nThe full report is {options.out / 'report.md'}")
    if wrong := results.failures():
        raise ValueError("\n".join(wrong))
    if options.docs:
        record.update_docs(results, ROOT / "bench/results", ROOT / "docs")
