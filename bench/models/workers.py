"""Starts each engine in a process of its own, so that no two share a thread pool.

A worker reads lines of "SEQUENCES PROMPT STEPS PROFILE". For each it does that work once, saves the
output, and answers with a line of JSON. Meanwhile the others sleep.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .cases import DECODE, MOST_TOKENS, Model, Work

ENGINES = ("fusenorm", "transformers", "llama.cpp")
# PyTorch allocates every activation. This keeps page faults out of its time.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**31)}


class Worker:
    def __init__(self, label: str, command: list[object]) -> None:
        self.label = label
        self.process = subprocess.Popen(
            [str(word) for word in command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | (KEEP_FREED_MEMORY if label.startswith("transformers") else {}),
        )

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def run(self, work: Work, profile: bool = False) -> dict[str, Any]:
        assert self.process.stdin and self.process.stdout
        request = (work.sequences, work.prompt, work.steps, int(profile))
        print(*request, file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"{self.label} failed")
        return dict(json.loads(line))

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def variants(engine: str, model: Model, work: Work) -> list[str]:
    """The settings of an engine that are tried. Its fastest counts."""
    if engine == "llama.cpp":
        return ["flash", "plain"] if DECODE in model.works else []
    if engine == "transformers":
        return sorted({"float32", model.dtype if work == DECODE else "float32"})
    return [model.dtype]


@dataclass
class Launcher:
    programs: Path
    folder: Path  # For token ids, outputs and GGUF files.
    threads: int

    def __post_init__(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        np.save(self.folder / "ids.npy", np.random.default_rng(0).integers(999, 9999, MOST_TOKENS))

    def start(self, engine: str, variant: str, model: Model) -> Worker:
        program: list[object] = [sys.executable, "-m", "bench.models.peer", engine, variant]
        if engine == "fusenorm":
            program = [self.programs / "model_worker"]
        weights = self.gguf(model) if engine == "llama.cpp" else model.folder
        files = [self.folder / "ids.npy", self.folder / "out.npy"]
        return Worker(f"{engine} {variant}", [*program, weights, self.threads, *files])

    def start_bandwidth(self) -> Worker:
        return Worker("bandwidth", [self.programs / "bandwidth_worker", self.threads])

    def last_output(self) -> NDArray[np.float32]:
        return np.asarray(np.load(self.folder / "out.npy"))

    def gguf(self, model: Model) -> Path:
        path = self.folder / f"{model.name}-{model.folder.name}.gguf"
        if not path.exists():
            from .to_gguf import convert  # Imports torch, which takes seconds.

            convert(model.folder, path)
        return path

    def reference(self, model: Model, work: Work) -> NDArray[np.float32]:
        """What transformers gives in float32."""
        path = self.folder / f"{model.folder.name}-{work.sequences}-{work.prompt}-{work.steps}.npy"
        if not path.exists():
            with replace(self, threads=1).start("transformers", "float32", model) as worker:
                worker.run(work)
            (self.folder / "out.npy").rename(path)
        return np.asarray(np.load(path))
