"""Attention over the caller's own keys and values."""

from __future__ import annotations

from typing import Any

import numpy as np

from . import _native
from ._arrays import Array, ArrayT, is_tensor, require_array, to_numpy, tracked
from ._product import RowType
from ._types import result_rows, type_of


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
) -> ArrayT:
    """softmax(scale * q @ k.T + mask) @ v for one sequence, as (queries, heads * head_dim).

    q is (queries, heads, head_dim); k and v are (keys, kv_heads, head_dim), and may be transposed
    views. With `causal`, the queries are the last of the keys' tokens. `mask` is (queries, keys):
    floats to add, or booleans that are true where a query sees a key.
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
    y = result_rows(q, out, y_type, q.shape[:1], q.shape[1] * q.shape[2])
    _native.attention(q, k, v, added, bool(causal), window, scale, soft_cap, y)
    result: ArrayT = tracked(y, q, k, v, mask)
    return result
