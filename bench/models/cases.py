"""The models, and the work that is timed on each."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from safetensors import safe_open

from bench.driver import BUILD

FOLDER = BUILD / "models"  # For token ids, outputs, GGUF files and random weights.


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
LONG_PREFILL = Work("prefill2048", 1, 2048)
ENCODE = Work("encode", 8, 128)
MOST_TOKENS = 2048


@dataclass(frozen=True)
class Model:
    name: str
    repository: str | None  # Without one, it has WIDE_CONFIG and random weights.
    dtype: str  # As stored.
    works: tuple[Work, ...]
    memory_works: tuple[Work, ...]
    four_bits: str = "Q4_0"  # Of llama.cpp's types; Q4_K needs a width that 256 divides.
    onnx_repository: str | None = None

    @cached_property
    def folder(self) -> Path:
        if self.repository is None:
            return _random_model()
        files = ["config.json", "generation_config.json", "model.safetensors"]
        return Path(snapshot_download(self.repository, allow_patterns=files))

    @cached_property
    def parameters(self) -> int:
        """Without the buffers and heads that no engine runs."""
        with safe_open(self.folder / "model.safetensors", "numpy") as file:
            names = file.keys()
            shapes = [file.get_slice(name).get_shape() for name in names if is_weight(name)]
        return sum(math.prod(shape) for shape in shapes)

    def weight_bytes(self, weights: str) -> int:
        return self.parameters * {"float32": 128, "bfloat16": 64, "q8_0": 34}[weights] // 32


WIDE_CONFIG: dict[str, Any] = {
    "vocab_size": 32000,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 4,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": True,
}


def _random_model() -> Path:
    folder = FOLDER / "wide"
    if not folder.exists():
        import torch
        import transformers

        torch.manual_seed(0)
        config = transformers.LlamaConfig(**WIDE_CONFIG)
        auto: Any = transformers.AutoModelForCausalLM
        auto.from_config(config, dtype=torch.bfloat16).save_pretrained(FOLDER / "partial")
        (FOLDER / "partial").rename(folder)
    return folder


def is_weight(name: str) -> bool:
    return not name.endswith((".attn.bias", "position_ids")) and not name.startswith("pooler.")


def prompts(*lengths: int) -> tuple[Work, ...]:
    return tuple(Work("memory", 1, length) for length in lengths)


MODELS = (
    Model(
        "smollm2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "bfloat16",
        (DECODE, PREFILL, LONG_PREFILL),
        prompts(200, 1100, 2000),
    ),
    Model("gpt2", "openai-community/gpt2", "float32", (DECODE, PREFILL), prompts(100, 550, 1000)),
    Model(
        "minilm",
        "sentence-transformers/all-MiniLM-L6-v2",
        "float32",
        (ENCODE,),
        (ENCODE,),
        onnx_repository="Xenova/all-MiniLM-L6-v2",
    ),
    Model("wide", None, "bfloat16", (DECODE, PREFILL, LONG_PREFILL), prompts(200), "Q4_K_M"),
)
