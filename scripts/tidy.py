"""Runs clang-tidy on each source once: tidy.py BUILD_DIR SOURCE...

A kernel source is compiled for several targets. It is checked as the build's best one, and the few
that between them include every scalar branch as the baseline too.
"""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ALSO_AS_BASELINE = ("pipeline.cc", "q8_0.cc", "q8_k.cc", "formats.cc")
GCC_ONLY = ("-fno-gnu-unique", "-fno-tree-ter", "-fno-schedule-insns")
# For sources that only projects outside this build compile.
PUBLIC_FLAGS = ["-Iruntime/include", "-Wall", "-Wextra"]


def flags_of(command: str) -> list[str]:
    words = shlex.split(command)
    flags = [word for word in words[1 : words.index("-o")] if word not in GCC_ONLY]
    return [*flags, "-Wno-unknown-warning-option"]


def variants(source: Path, commands: list[str]) -> list[list[str]]:
    if not commands:
        return [[*PUBLIC_FLAGS, "-std=c11" if source.suffix == ".c" else "-std=c++20"]]
    chosen = [commands[0], commands[-1]] if source.name in ALSO_AS_BASELINE else commands[:1]
    return [flags_of(command) for command in chosen]


def tidy(source: Path, flags: list[str]) -> bool:
    command = ["clang-tidy", "--quiet", str(source), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
    return result.returncode == 0


def main() -> int:
    build, *sources = (Path(argument).resolve() for argument in sys.argv[1:])
    commands: dict[Path, list[str]] = {source: [] for source in sources}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        commands.get(Path(entry["file"]).resolve(), []).append(entry["command"])
    jobs = [(source, flags) for source in sources for flags in variants(source, commands[source])]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        passed = list(pool.map(lambda job: tidy(*job), jobs))
    print(f"clang-tidy: {sum(passed)} of {len(passed)} translation units are clean")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
