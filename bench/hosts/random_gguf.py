"""Writes a GGUF file of random weights, in seconds whatever its size."""

import ctypes
import math
import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray


class Tensor(NamedTuple):
    """Of normal values. One with a `kind` is in that type, whatever the file's."""

    shape: tuple[int, ...]
    spread: float = 0.02
    mean: float = 0
    kind: str | None = None


class Checkpoint(NamedTuple):
    architecture: str
    settings: dict[str, Any]  # By their keys, after the architecture's name.
    tensors: dict[str, Tensor]


def quantize(values: NDArray[np.float32], kind: gguf.GGMLQuantizationType) -> NDArray[np.uint8]:
    """A matrix's blocks, from ggml, with each weight as important as any other."""
    ggml = ctypes.CDLL(f"{os.environ['LLAMA_BIN']}/libggml-base.so")
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    ggml.ggml_quantize_chunk.argtypes = (ctypes.c_int, *[pointer] * 2, *[count] * 3, pointer)
    importance = np.ones(values.shape[1], np.float32)
    blocks = np.empty(gguf.quant_shape_to_byte_shape(values.shape, kind), np.uint8)
    addresses = values.ctypes.data, blocks.ctypes.data
    ggml.ggml_quantize_chunk(kind, *addresses, 0, *values.shape, importance.ctypes.data)
    return blocks


@cache
def pool(kind: gguf.GGMLQuantizationType, spread: float, run: int) -> NDArray[np.uint8]:
    """Quantized runs of normal values."""
    values = np.random.default_rng(0).normal(0, spread, (1024, run))
    return quantize(values.astype(np.float32), kind)


def write(
    path: Path,
    checkpoint: Checkpoint,
    kind_of: Callable[[str], str],
    tokenizer_of: Path | None = None,
) -> Path:
    """`kind_of` takes a matrix's name, less its ".weight". Vectors are in float32."""
    architecture, settings, tensors = checkpoint
    writer = gguf.GGUFWriter(path.with_suffix(".partial"), architecture)
    if tokenizer_of is None:
        writer.add_tokenizer_model("none")
    for key, field in gguf.GGUFReader(tokenizer_of).fields.items() if tokenizer_of else ():
        if key.startswith("tokenizer."):
            writer.add_key_value(key, field.contents(), *field.types)
    adders: dict[type, Callable[[str, Any], None]] = {
        int: writer.add_uint32,
        float: writer.add_float32,
        bool: writer.add_bool,
        list: writer.add_array,
    }
    for key, value in settings.items():
        adders[type(value)](f"{architecture}.{key}", value)
    random = np.random.default_rng(1)
    for name, (shape, spread, mean, given) in tensors.items():
        chosen = given or (kind_of(name.removesuffix(".weight")) if len(shape) > 1 else "F32")
        if chosen == "F32":
            writer.add_tensor(name, random.normal(mean, spread, shape).astype(np.float32))
            continue
        kind, run = gguf.GGMLQuantizationType[chosen], math.gcd(shape[-1], 256)
        runs = pool(kind, spread, run)
        rows = runs[random.integers(len(runs), size=(*shape[:-1], shape[-1] // run))]
        writer.add_tensor(name, rows.reshape(*shape[:-1], -1), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.with_suffix(".partial").rename(path)
