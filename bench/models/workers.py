"""Starts each engine's worker.

A worker reads lines of "SEQUENCES PROMPT STEPS PROFILE". For each it does that work once, saves the
output, and answers with a line of JSON. Meanwhile the others sleep.
"""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.driver import BUILD, PROGRAMS
from bench.driver.turns import Worker

from .cases import DECODE, MOST_TOKENS, Model, Work

FOLDER = BUILD / "models"  # For token ids, outputs and GGUF files.
IDS, OUTPUT = FOLDER / "ids.npy", FOLDER / "out.npy"
# PyTorch allocates every activation. This keeps page faults out of its time.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**31)}


def variants(engine: str, model: Model, work: Work) -> list[str]:
    """The settings of an engine that are tried. Its fastest counts."""
    if engine == "llama.cpp":
        return ["flash", "plain"] if DECODE in model.works else []
    if engine == "transformers":
        return sorted({"float32", model.dtype if work == DECODE else "float32"})
    return [model.dtype]


def write_ids() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    np.save(IDS, np.random.default_rng(0).integers(999, 9999, MOST_TOKENS))


def start(engine: str, variant: str, model: Model, threads: int) -> closing[Worker]:
    program: list[object] = [sys.executable, "-m", "bench.models.peer", engine, variant]
    if engine == "fusenorm":
        program = [PROGRAMS / "models/model_worker"]
    weights = _gguf(model) if engine == "llama.cpp" else model.folder
    environment = KEEP_FREED_MEMORY if engine == "transformers" else {}
    command = [*program, weights, threads, IDS, OUTPUT]
    return closing(Worker(f"{engine} {variant}", command, environment))


def start_bandwidth(threads: int) -> closing[Worker]:
    return closing(Worker("bandwidth", [PROGRAMS / "models/bandwidth_worker", threads], {}))


def _gguf(model: Model) -> Path:
    path = FOLDER / f"{model.name}-{model.folder.name}.gguf"
    if not path.exists():
        from .to_gguf import convert  # Imports torch, which takes seconds.

        convert(model.folder, path)
    return path


def reference(model: Model, work: Work) -> NDArray[np.float32]:
    """What transformers gives in float32."""
    path = FOLDER / f"{model.folder.name}-{work.sequences}-{work.prompt}-{work.steps}.npy"
    if not path.exists():
        with start("transformers", "float32", model, threads=1) as worker:
            worker.ask(work.request())
        OUTPUT.rename(path)
    return np.asarray(np.load(path))
