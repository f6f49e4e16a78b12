"""GGUF files with two random layers of Llama 3.1 8B's shape, in the types of its usual files.

The vocabulary shrinks with the depth, so that the output matrix keeps its share of the time.
"""

import ctypes
import os
from functools import cache
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from bench.models.cases import FOLDER
from bench.models.to_gguf import describe_llama

WIDTH, INNER, KEYS, LAYERS, VOCABULARY = 4096, 14336, 1024, 2, 8192
CONFIG = {
    "max_position_embeddings": 131072,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500000,
}
LAYER = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (KEYS, WIDTH),
    "attn_v": (KEYS, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_gate": (INNER, WIDTH),
    "ffn_up": (INNER, WIDTH),
    "ffn_down": (WIDTH, INNER),
}
# What llama-quantize gives most of the 32 layers, with an importance matrix: the type of a matrix,
# and its exceptions. Q4_K_M has more bits in half of the layers.
FILES = {
    "Q4_K_M": ("Q4_K", {"blk.1.attn_v": "Q6_K", "blk.1.ffn_down": "Q6_K", "output": "Q6_K"}),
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
}


@cache
def pool(kind: gguf.GGMLQuantizationType, spread: float) -> NDArray[np.uint8]:
    """Runs of 256 normal values, which ggml has quantized."""
    ggml = ctypes.CDLL(f"{os.environ['LLAMA_BIN']}/libggml-base.so")
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    ggml.ggml_quantize_chunk.argtypes = (ctypes.c_int, *[pointer] * 2, *[count] * 3, pointer)
    values = np.random.default_rng(0).normal(0, spread, (1024, 256)).astype(np.float32)
    importance = np.ones(256, np.float32)
    runs = np.empty(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    addresses = values.ctypes.data, runs.ctypes.data
    ggml.ggml_quantize_chunk(kind, *addresses, 0, *values.shape, importance.ctypes.data)
    return runs


def shape_file(name: str) -> Path:
    path = FOLDER / f"8b-{name}.gguf"
    if path.exists():
        return path
    writer = gguf.GGUFWriter(path.with_suffix(".partial"), "llama")
    describe_llama(writer, CONFIG)
    writer.add_block_count(LAYERS)
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(VOCABULARY)
    usual, exceptions = FILES[name]
    random = np.random.default_rng(1)
    matrices = {"token_embd": (VOCABULARY, WIDTH), "output": (VOCABULARY, WIDTH)}
    matrices |= {f"blk.{i}.{part}": shape for i in range(LAYERS) for part, shape in LAYER.items()}
    for matrix, (outputs, inputs) in matrices.items():
        chosen = exceptions.get(matrix, exceptions.get(matrix.split(".")[-1], usual))
        kind = gguf.GGMLQuantizationType[chosen]
        runs = pool(kind, 4 if matrix == "token_embd" else 0.02)
        rows = runs[random.integers(len(runs), size=(outputs, inputs // 256))]
        writer.add_tensor(f"{matrix}.weight", rows.reshape(outputs, -1), raw_dtype=kind)
    norms = [f"blk.{i}.{part}_norm" for i in range(LAYERS) for part in ("attn", "ffn")]
    for norm in ("output_norm", *norms):
        writer.add_tensor(f"{norm}.weight", np.ones(WIDTH, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_suffix(".partial").rename(path)
