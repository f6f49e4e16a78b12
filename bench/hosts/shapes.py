"""GGUF files with a few random layers of a popular model's shape, in the types of its usual files.

The vocabulary shrinks with the depth, so that the output matrix keeps its share of the time.
"""

from pathlib import Path

from bench.models.cases import FOLDER

from . import architectures, random_gguf
from .architectures import Sizes

MODELS = {
    "8B": architectures.llama(Sizes(2, 8192, 4096, 32, 8, 128, 14336)),
    "Qwen3-30B-A3B": architectures.qwen3moe(Sizes(4, 12672, 2048, 32, 4, 128, 768, 128, 8)),
    "gpt-oss-20b": architectures.gpt_oss(Sizes(4, 33536, 2880, 64, 8, 64, 2880, 32, 4)),
    "Qwen3.5-35B-A3B": architectures.qwen35moe(Sizes(4, 24832, 2048, 16, 2, 256, 512, 256, 8)),
}
# What llama-quantize gives most of a model's layers, with an importance matrix: the type of a
# matrix, and its exceptions. Q4_K_M has more bits in the odd layers, which are half of them.
FILES = {
    "Q4_K_M": (
        "Q4_K",
        dict.fromkeys(
            [
                "odd attn_v",
                "odd attn_qkv",
                "odd ffn_down",
                "odd ffn_down_exps",
                "odd ffn_down_shexp",
                "output",
            ],
            "Q6_K",
        ),
    ),
    "IQ4_XS": ("IQ4_XS", {"attn_v": "Q5_K", "output": "Q6_K"}),
    "Q3_K_M": (
        "Q3_K",
        {"attn_v": "Q4_K", "attn_output": "Q4_K", "ffn_down": "Q4_K", "output": "Q6_K"},
    ),
    "Q2_K": (
        "Q2_K",
        {"attn_v": "Q4_K", "attn_output": "Q3_K", "ffn_down": "Q3_K", "output": "Q6_K"},
    ),
    "IQ3_XXS": (
        "IQ3_XXS",
        {"attn_q": "IQ2_S", "attn_k": "IQ2_S", "attn_v": "Q4_K", "attn_output": "IQ3_S"}
        | {"token_embd": "IQ3_S", "output": "Q5_K"},
    ),
    "BF16": ("BF16", {}),
    "MXFP4": ("Q8_0", {f"ffn_{part}_exps": "MXFP4" for part in ("gate", "up", "down")}),
}


def shape_file(model: str, kind: str) -> Path:
    usual, exceptions = FILES[kind]

    def kind_of(matrix: str) -> str:
        *layer, part = matrix.split(".")
        odd = exceptions.get(f"odd {part}") if layer and int(layer[1]) % 2 else None
        return odd or exceptions.get(part, usual)

    path = FOLDER / f"{model.lower().replace('.', '')}-{kind}.gguf"
    return path if path.exists() else random_gguf.write(path, MODELS[model], kind_of)
