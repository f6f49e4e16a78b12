"""Prints llvm-mca's cycles for the cases that match, as a host's samples: REGEX"""

import json
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

from bench.driver import ROOT
from bench.hosts.record import LIMIT, SPILLS

from .cpus import CPUS, Cpu
from .trace import trace

_STORE_TO_STACK = re.compile(r"vmov\w+\s+%ymm\d+, .*\(%r[sb]p\)|stu?[rp]\s+q\d+,.*\[sp")


def cycles(cpu: Cpu, instructions: list[str]) -> int:
    options = [f"-mtriple={cpu.triple}", f"-mcpu={cpu.model}", "-iterations=1", "-call-latency=1"]
    views = ["-all-views=false", "-summary-view"]
    done = subprocess.run(
        ["llvm-mca-19", *options, *views],
        input="\n".join(instructions),
        text=True,
        capture_output=True,
    )
    if not (found := re.search(r"Total Cycles: +(\d+)", done.stdout)) or "error" in done.stderr:
        raise ValueError(f"llvm-mca failed for {cpu.name}: {done.stderr[:1000]}")
    return int(found[1])


def estimate(cpu: Cpu, pattern: str) -> dict[str, dict[str, list[float]]]:
    dots = [cpu.dot.format(i % 12) for i in range(12_000)]
    dot_cycles = cycles(cpu, dots) / len(dots)
    cases: dict[str, dict[str, list[float]]] = {}
    for call in trace(cpu, ROOT / f"build/estimates-{cpu.build}/bench/estimates/traced", pattern):
        case = cases.setdefault(f"{call.case}, {cpu.name}", {})
        if "attention" in call.case:
            case["the peak of floats"] = [call.products / cpu.float_products]
        case[call.variant] = [cycles(cpu, call.instructions)]
        if call.products:
            each = cpu.short_products if "attention" in call.case else cpu.products
            case[LIMIT] = [call.products / each * dot_cycles]
        if call.case.startswith("tile") and call.products:
            case[SPILLS] = [sum(1 for text in call.instructions if _STORE_TO_STACK.match(text))]
    return cases


def main(pattern: str) -> None:
    with ProcessPoolExecutor() as pool:
        for cases in pool.map(estimate, CPUS, [pattern] * len(CPUS)):
            for case, samples in cases.items():
                print(
                    json.dumps({"case": case, "cycles": samples, "by": "llvm-mca 19"}), flush=True
                )


if __name__ == "__main__":
    main(*sys.argv[1:])
