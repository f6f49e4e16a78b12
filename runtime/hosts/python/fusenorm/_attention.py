"""Attention over the caller's own keys and values."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _native
from ._arrays import Array, ArrayT, is_tensor, require_array, to_numpy, tracked
from ._product import RowType
from ._types import SIZES, TYPES, one_of, result_rows, type_of

_CACHE_FORMATS = tuple(name for name, (values, _) in SIZES.items() if values == 32)


def _heads_of(name: str, heads: Any, kind: str | None) -> tuple[int, int]:
    """The type of an array's bytes, and the width of its heads."""
    if type_of(name, heads) != "q8_0":
        return 0, heads.shape[2]
    if kind is None:
        raise TypeError(f"{name} has dtype {heads.dtype}; kv_type must name its quant blocks")
    values, size = SIZES[one_of("kv_type", kind, _CACHE_FORMATS)]
    if heads.shape[2] % size:
        shape = tuple(heads.shape)
        raise ValueError(f"{name} has shape {shape}; heads of {kind} are blocks of {size} bytes")
    return TYPES.index(kind), heads.shape[2] // size * values


def attention(
    q: ArrayT,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    window: int = 0,
    mask: Array | None = None,
    scale: float | None = None,
    soft_cap: float = 0,
    y_type: RowType | None = None,
    out: ArrayT | None = None,
    kv_type: str | tuple[str | None, str | None] | None = None,
    sinks: Array | None = None,
    slopes: Array | None = None,
    narrow: bool = False,
) -> ArrayT:
    """softmax(scale * q @ k.T + mask) @ v for one sequence, as (queries, heads * value_dim).

    q is (queries, heads, head_dim), k (keys, kv_heads, head_dim) and v (keys, kv_heads, value_dim).
    They may be transposed views, and k and v may be uint8 blocks of `kv_type`, such as "q8_0", or
    of a pair of types. With `causal`, the queries are the last of the keys' tokens. `mask` is
    (queries, keys): floats to add, or booleans that are true where a query sees a key.

    `sinks` and `slopes` are (heads,): the score of one more key whose value is zeros, and a factor
    on the mask. `narrow` lets the operands be rounded to 16 bits, where that is faster.
    """
    for name, heads in (("q", q), ("k", k), ("v", v)):
        require_array(name, heads)
        if heads.ndim != 3:
            shape = tuple(heads.shape)
            raise ValueError(f"{name} has shape {shape}; it must be (tokens, heads, head_dim)")
    added: Any = mask
    if (is_tensor(mask) or isinstance(mask, np.ndarray)) and str(added.dtype).endswith("bool"):
        added = np.where(to_numpy(mask), np.float32(0), np.float32(-np.inf))
    type_of("q", q)
    k_type, v_type = kv_type if isinstance(kv_type, tuple) else (kv_type, kv_type)
    (of_k, _), (of_v, width) = _heads_of("k", k, k_type), _heads_of("v", v, v_type)
    if kv_type is not None and not (of_k or of_v):
        raise TypeError(f"kv_type is {kv_type!r}, but neither k nor v is of uint8")
    y = result_rows(q, out, y_type, q.shape[:1], q.shape[1] * width)
    settings = bool(causal), window, scale, soft_cap, bool(narrow)
    _native.attention(q, k, v, (of_k, of_v), width, added, sinks, slopes, *settings, y)
    result: ArrayT = tracked(y, q, k, v, mask, sinks, slopes)
    return result
