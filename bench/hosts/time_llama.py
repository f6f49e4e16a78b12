"""llama-bench with the plug-in and without, in turns: time_llama.py [REGEX]

bench/run has built both. If FUSENORM_LLAMA_EARLIER names another build of the plug-in, that takes
turns too.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import NamedTuple

from bench.driver.machine import CORES
from bench.driver.turns import Worker, rotation
from bench.models.cases import FOLDER, MODELS
from bench.models.workers import gguf_of

from . import shapes
from .llama_server import Server


class Work(NamedTuple):
    """llama-bench's options, and how many turns each variant has."""

    prompt: int
    steps: int = 0
    depth: int = 0
    repetitions: int = 3
    rounds: int = 5


WORKS = {"prompt": Work(512, repetitions=2, rounds=3), "decoding": Work(0, 16, rounds=9)}
BATCHES = {f"batch of {n}": Work(n, repetitions=9) for n in (2, 3, 4, 5, 6, 8, 12, 16, 24, 32)}
DENSE_FILES = ("Q4_K_M", "IQ4_XS", "Q3_K_M", "Q2_K", "IQ3_XXS", "BF16")
MIXTURE_FILES = (
    ("Qwen3-30B-A3B", "Q4_K_M"),
    ("Qwen3-30B-A3B", "IQ4_XS"),
    ("gpt-oss-20b", "MXFP4"),
    ("Qwen3.5-35B-A3B", "Q4_K_M"),
)
SMALL_FILES = (("smollm2", "Q8_0"), ("smollm2", "Q4_0"), ("wide", "Q8_0"), ("wide", "Q4_K_M"))
SMALL_WORKS = {
    "prompt": Work(512),
    "decoding": Work(0, 32, rounds=9),
    "batch of 4": Work(4, repetitions=45, rounds=9),
    "decoding at 2,048": Work(0, 32, 2048, rounds=3),
}
PREBUILT_WORKS = {"prompt": Work(512, repetitions=1), "decoding": Work(0, 128, repetitions=1)}
# At a depth of 8,192: the tokens of a step, the steps of a turn, and the rounds.
DEEP_WORKS = {"prompt": (512, 1, 3), "decoding": (1, 8, 9)}
DEEP_FILES: dict[tuple[str, str], tuple[str, ...]] = {
    ("smollm2", "Q8_0"): ("F16", "Q8_0"),
    ("8B", "Q4_K_M"): ("F16", "Q8_0"),
}
DEEP_FILES |= dict.fromkeys(MIXTURE_FILES, ("F16",))
STOCK = {"stock, -fa on": "on", "stock, -fa off": "off"}
PLUGINS = {"plug-in": "FUSENORM_LLAMA_PLUGIN", "earlier plug-in": "FUSENORM_LLAMA_EARLIER"}


def environment_of(variant: str) -> dict[str, str]:
    return {"GGML_BACKEND_PATH": os.environ[PLUGINS[variant]]} if variant in PLUGINS else {}


def seconds_a_token(path: Path, work: Work, variant: str, folder: str | None = None) -> float:
    """A prebuilt llama.cpp, in `folder`, has its own default for flash attention."""
    options = {"-m": path, "-t": CORES, "-o": "json"}
    options |= {} if folder else {"-fa": STOCK.get(variant, "auto")}
    options |= dict(zip(("-p", "-n", "-d", "-r"), work, strict=False))
    command = [
        f"{folder or os.environ['LLAMA_BIN']}/llama-bench",
        *(str(w) for o in options.items() for w in o),
    ]
    environment = os.environ | environment_of(variant)
    done = subprocess.run(command, env=environment, capture_output=True, check=True)
    (result,) = json.loads(done.stdout)
    if ("fusenorm" in result["backends"]) != (variant in PLUGINS):
        raise RuntimeError(f"{variant} ran on {result['backends']}: {done.stderr.decode()}")
    return 1 / float(median(result["samples_ts"]))


def cases() -> Iterator[tuple[str, str, str, Work]]:
    """The model, its file's type, and the work with its title."""
    for kind in DENSE_FILES:
        works = WORKS | (BATCHES if kind == "Q4_K_M" else {})
        yield from (("8B", kind, *work) for work in works.items())
    yield from ((*file, *work) for file in MIXTURE_FILES for work in WORKS.items())
    yield from ((*file, *work) for file in SMALL_FILES for work in SMALL_WORKS.items())


def file_of(name: str, kind: str) -> Path:
    model = next((model for model in MODELS if model.name == name), None)
    return gguf_of(model, kind) if model else shapes.shape_file(name, kind)


def deep_samples(
    path: Path, caches: tuple[str, ...]
) -> Iterator[tuple[str, dict[str, list[float]]]]:
    """Every cache takes its turns in the same rounds. Stock has flash attention."""
    variants = ["stock", *(each for each, variable in PLUGINS.items() if variable in os.environ)]
    with ExitStack() as stack:
        workers = {}
        for cache in caches:
            state = path.with_suffix(f".{cache}.state")
            # The plug-in starts first, and so fills the cache. An earlier one has only the first.
            for variant in [*variants[1:2], "stock", *variants[2:] * (cache == caches[0])]:
                command = [sys.executable, "-m", "bench.hosts.deep_worker", path, cache, state]
                worker = Worker(variant, command, environment_of(variant))
                workers[cache, variant] = stack.enter_context(closing(worker))
                worker.ask("0 0")
        for title, (tokens, steps, rounds) in DEEP_WORKS.items():
            seconds: dict[tuple[str, str], list[float]] = {each: [] for each in workers}
            for _, each in rotation(list(workers), range(rounds)):
                seconds[each].append(workers[each].ask(f"{tokens} {steps}"))
            for cache in caches:
                found = {v: seconds[cache, v] for v in variants if (cache, v) in seconds}
                yield f"{title} on {cache}", found


def samples(path: Path, work: Work) -> dict[str, list[float]]:
    """Stock comes first, and counts at its better setting."""
    plugins = [variant for variant, variable in PLUGINS.items() if variable in os.environ]
    on, off = STOCK
    seconds: dict[str, list[float]] = {variant: [] for variant in (on, *plugins, off)}
    for _, variant in rotation(list(seconds), range(work.rounds)):
        seconds[variant].append(seconds_a_token(path, work, variant))
    better = min(STOCK, key=lambda variant: median(seconds[variant]))
    return {variant: seconds[variant] for variant in (better, *plugins)}


def server_samples(path: Path) -> dict[str, list[float]]:
    plugins = {"stock": None, "plug-in": os.environ[PLUGINS["plug-in"]]}
    seconds: dict[str, list[float]] = {variant: [] for variant in plugins}
    with ExitStack() as stack:
        servers = {
            v: stack.enter_context(closing(Server(path, each))) for v, each in plugins.items()
        }
        for _, variant in rotation(list(servers), range(3)):
            seconds[variant].append(servers[variant].seconds_a_token())
    return seconds


def prebuilt_samples(path: Path, work: Work, folder: str) -> dict[str, list[float]]:
    """Both have the plug-in."""
    folders = {"the native build": None, "the prebuilt one": folder}
    seconds: dict[str, list[float]] = {build: [] for build in folders}
    for _, build in rotation(list(folders), range(work.rounds)):
        seconds[build].append(seconds_a_token(path, work, "plug-in", folders[build]))
    return seconds


def wanted(case: str) -> bool:
    return bool(re.search("".join(sys.argv[1:]), case))


def report(case: str, seconds: dict[str, list[float]]) -> None:
    print(json.dumps({"case": case, "seconds": seconds}), flush=True)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, kind, title, work in cases():
        if wanted(case := f"{name} {kind}, {title}"):
            report(case, samples(file_of(name, kind), work))
    for (name, kind), caches in DEEP_FILES.items():
        if wanted(row := f"deep {name} {kind}"):
            for column, seconds in deep_samples(file_of(name, kind), caches):
                report(f"{row}, {column}", seconds)
    if wanted(case := "llama-server, 4 clients on smollm2 Q8_0"):
        report(case, server_samples(file_of("smollm2", "Q8_0")))
    for folder in os.environ["LLAMA_PREBUILT"].split(":"):
        for title, work in PREBUILT_WORKS.items():
            if wanted(case := f"conda-forge's {Path(folder).parent.name}, {title}"):
                report(case, prebuilt_samples(file_of("smollm2", "Q8_0"), work, folder))
