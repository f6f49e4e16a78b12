"""Starts each engine's worker.

A worker reads lines of "SEQUENCES PROMPT STEPS PROFILE". For each it does that work once, saves the
output, and answers with a line of JSON. Meanwhile the others sleep.
"""

import sys
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

from bench.driver import PROGRAMS
from bench.driver.turns import KEEP_FREED_MEMORY, Worker

from .cases import DECODE, FOLDER, MOST_TOKENS, Model, Work

IDS, OUTPUT = FOLDER / "ids.npy", FOLDER / "out.npy"
FLOAT, EIGHT_BITS, FOUR_BITS = "float", "8-bit", "4-bit"


@dataclass(frozen=True)
class Variant:
    """One way to run an engine. Its fastest of each precision counts."""

    engine: str
    precision: str
    weights: str
    setting: str = ""

    @property
    def name(self) -> str:
        return f"{self.engine} {self.weights} {self.setting}".strip()


def variants(engine: str, model: Model, work: Work) -> list[Variant]:
    if engine == "llama.cpp" and DECODE in model.works:
        kinds = {FLOAT: model.dtype, EIGHT_BITS: "Q8_0", FOUR_BITS: model.four_bits}
        return [
            Variant(engine, *kind, mode) for kind in kinds.items() for mode in ("flash", "plain")
        ]
    if engine == "onnxruntime" and model.onnx_repository:
        return [Variant(engine, FLOAT, "model"), Variant(engine, EIGHT_BITS, "model_quantized")]
    if engine == "transformers":
        # Without instructions for it, a long prompt in bfloat16 takes minutes.
        stored = work == DECODE or "bf16" in Path("/proc/cpuinfo").read_text()
        dtypes = {"float32", model.dtype if stored else "float32"}
        return [Variant(engine, FLOAT, dtype) for dtype in sorted(dtypes)]
    if engine == "fusenorm":
        return [Variant(engine, FLOAT, model.dtype), Variant(engine, EIGHT_BITS, "q8_0")]
    return []


def write_ids() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    np.save(IDS, np.random.default_rng(0).integers(999, 9999, MOST_TOKENS))


def start(variant: Variant, model: Model, threads: int) -> closing[Worker]:
    setting = variant.setting or variant.weights
    program: list[object] = [sys.executable, "-m", "bench.models.peer", variant.engine, setting]
    weights = model.folder
    if variant.engine == "fusenorm":
        program = [PROGRAMS / "models/model_worker", setting]
    elif variant.engine == "llama.cpp":
        weights = gguf_of(model, variant.weights)
    elif variant.engine == "onnxruntime" and model.onnx_repository:
        weights = Path(hf_hub_download(model.onnx_repository, f"onnx/{setting}.onnx"))
    environment = KEEP_FREED_MEMORY if variant.engine == "transformers" else {}
    return closing(Worker(variant.name, [*program, weights, threads, IDS, OUTPUT], environment))


def start_bandwidth(threads: int) -> closing[Worker]:
    return closing(Worker("bandwidth", [PROGRAMS / "models/bandwidth_worker", threads], {}))


def gguf_of(model: Model, kind: str) -> Path:
    """In the model's own dtype, or quantized to one of llama.cpp's types."""
    path = FOLDER / f"{model.name}-{model.folder.name}-{kind}.gguf"
    if not path.exists():
        from .to_gguf import convert, quantize  # Imports torch, which takes seconds.

        if kind == model.dtype:
            convert(model.folder, path)
        else:
            quantize(gguf_of(model, model.dtype), kind, path)
    return path


def reference(model: Model, work: Work) -> NDArray[np.float32]:
    """What transformers gives in float32."""
    path = FOLDER / f"{model.folder.name}-{work.sequences}-{work.prompt}-{work.steps}.npy"
    if not path.exists():
        with start(Variant("transformers", FLOAT, "float32"), model, threads=1) as worker:
            worker.ask(work.request())
        OUTPUT.rename(path)
    return np.asarray(np.load(path))
