"""Names the machine that a run is timed on."""

import os
import platform
import re
from pathlib import Path

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# By AMD's family and model numbers. Virtual machines give every generation one model name.
_GENERATIONS = {
    "Zen 3": (25, {*range(0x10), *range(0x20, 0x60)}),
    "Zen 4": (25, {*range(0x10, 0x20), *range(0x60, 0xB0)}),
    "Zen 5": (26, {*range(0x50), *range(0x60, 0x80)}),
}


def cpu_name(cpuinfo: str) -> str:
    fields = dict(re.findall(r"^(.+?)\s*: (.*)", cpuinfo, re.MULTILINE))
    if "cpu family" not in fields:
        return f"{platform.machine()} {fields.get('CPU part', '')}".strip()
    family, model = int(fields["cpu family"]), int(fields["model"])
    known = (
        name for name, (of, models) in _GENERATIONS.items() if of == family and model in models
    )
    return f"{fields['model name']} {next(known, f'family {family} model {model}')}"


def describe_machine() -> str:
    path = Path("/proc/cpuinfo")
    cpuinfo = path.read_text() if path.exists() else ""
    return (
        f"{CORES} cores of {cpu_name(cpuinfo)}{' (virtual machine)' * (' hypervisor' in cpuinfo)}"
    )
