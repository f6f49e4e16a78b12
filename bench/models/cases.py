"""The published models, and the work that is timed on each."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors import safe_open


@dataclass(frozen=True)
class Work:
    """Prompts, then single-token steps. If there are steps, they alone are timed."""

    name: str
    sequences: int
    prompt: int
    steps: int = 0

    @property
    def tokens(self) -> int:
        return self.steps or self.sequences * self.prompt

    def request(self, profile: bool = False) -> str:
        return f"{self.sequences} {self.prompt} {self.steps} {profile:d}"


DECODE = Work("decode", 1, 16, 64)
PREFILL = Work("prefill", 1, 256)
ENCODE = Work("encode", 8, 128)
MOST_TOKENS = 2048


@dataclass(frozen=True)
class Model:
    name: str
    repository: str
    dtype: str  # As stored.
    works: tuple[Work, ...]
    memory_works: tuple[Work, ...]

    @cached_property
    def folder(self) -> Path:
        files = ["config.json", "generation_config.json", "model.safetensors"]
        return Path(snapshot_download(self.repository, allow_patterns=files))

    @cached_property
    def weight_bytes(self) -> int:
        """Without the buffers and heads that no engine runs."""
        with safe_open(self.folder / "model.safetensors", "numpy") as file:
            names = file.keys()
            elements: int = sum(
                math.prod(file.get_slice(name).get_shape()) for name in names if is_weight(name)
            )
        return elements * (4 if self.dtype == "float32" else 2)


def is_weight(name: str) -> bool:
    return not name.endswith((".attn.bias", "position_ids")) and not name.startswith("pooler.")


def prompts(*lengths: int) -> tuple[Work, ...]:
    return tuple(Work("memory", 1, length) for length in lengths)


MODELS = (
    Model(
        "smollm2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "bfloat16",
        (DECODE, PREFILL),
        prompts(200, 1100, 2000),
    ),
    Model("gpt2", "openai-community/gpt2", "float32", (DECODE, PREFILL), prompts(100, 550, 1000)),
    Model("minilm", "sentence-transformers/all-MiniLM-L6-v2", "float32", (ENCODE,), (ENCODE,)),
)
