"""python -m fusenorm compare: the user's own llama-bench, with the plug-in and without."""

import json
import re
import shutil
import subprocess
import sys
from statistics import median
from typing import Any

from ._exec import remark_on, with_plugin, without_plugin

Tests = list[dict[str, Any]]  # As llama-bench reports them.
# Its fields that are results, or that a test's name already has.
_NO_SETTINGS = re.compile("n_prompt|n_gen|n_depth|test_time|.*_(ns|ts)|model_(size|n_params)")


def _run(command: list[str], environment: dict[str, str]) -> tuple[Tests, str]:
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0:
        raise RuntimeError(
            f"{command[0]} ended with status {done.returncode}:\n{done.stderr.strip()[-2000:]}"
        )
    return json.loads(done.stdout), done.stderr


def _name_of(test: dict[str, Any], tests: Tests) -> str:
    counts = {"a prompt of {}": "n_prompt", "decoding {}": "n_gen", "at a depth of {}": "n_depth"}
    parts = [words.format(test[key]) for words, key in counts.items() if test.get(key)]
    varied = [key for key in test if any(other[key] != test[key] for other in tests)]
    return ", ".join(
        parts + [f"{key} {test[key]}" for key in varied if not _NO_SETTINGS.fullmatch(key)]
    )


def _report(status: str, ours: list[Tests], theirs: list[Tests]) -> str:
    first = theirs[0][0]
    lines = [
        status,
        f"{first['cpu_info']}, {first['n_threads']} threads; llama.cpp {first['build_commit']} "
        f"({first['backends']}); {first['model_type']}",
        "",
        "| Tokens a second | Without | With | Gain |",
        "|---|--:|--:|--:|",
    ]
    for i, test in enumerate(theirs[0]):
        old, new = ([tests[i]["avg_ts"] for tests in rounds] for rounds in (theirs, ours))
        gain = median(b / a for a, b in zip(old, new, strict=True))
        lines.append(
            f"| {_name_of(test, theirs[0])} | {median(old):.1f} | {median(new):.1f} | {gain:.2f}x |"
        )
    if "without AVX2" in status:
        lines += [
            "",
            "This llama.cpp lacks AVX2, so much of the gain is what a better build would give too.",
        ]
    return "\n".join(lines)


def compare(program: str, options: list[str], rounds: int) -> str:
    """They take turns, and a gain is the median ratio within a round."""
    found = shutil.which(program)
    if found is None:
        raise RuntimeError(f"{program} is not a program on the PATH: name it with --llama-bench")
    command, ours, theirs, status = [found, "-r", "2", *options, "-o", "json"], [], [], ""
    for turn in range(1, rounds + 1):
        print(f"round {turn} of {rounds}: with the plug-in", file=sys.stderr)
        tests, log = _run(command, with_plugin())
        said = re.search(r"^fusenorm(: the plug-in stays out| \S+ is at work).*", log, re.MULTILINE)
        status = said[0] if said else remark_on(found) or "the plug-in did not start"
        if "is at work" not in status:
            raise RuntimeError(status.removeprefix("fusenorm: "))
        ours.append(tests)
        print(f"round {turn} of {rounds}: without it", file=sys.stderr)
        theirs.append(_run(command, without_plugin())[0])
    return _report(status, ours, theirs)
