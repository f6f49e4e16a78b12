"""The library's kinds of norm, and its element types by the names that `y_type` takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from . import _native
from ._arrays import empty, require_array, writable

LAYER_NORM, RMS_NORM, L2_NORM = 0, 1, 2
DTYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "i8": "int8"}
# Each type's values and bytes, for one of it or a quant block. In the order of fusenorm_type.
SIZES = {name: (values, size) for name, values, size in _native.types()}
TYPES = tuple(SIZES)
BLOCKS = {name: SIZES[name] for name in ("q8_0", "q8_k")}  # What a norm can write.
WEIGHT_TYPES = tuple(name for name in TYPES if name not in ("i8", "q8_k"))
ROW_TYPES = ("f32", "f16", "bf16", "q8_0")  # What a product and attention take and give.


def one_of(name: str, value: object, known: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in known:
        raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(map(repr, known))}")
    return value


def block_of(kind: str) -> tuple[int, int]:
    """Its values, and the elements of an array that hold them."""
    return (1, 1) if kind in DTYPES else SIZES[kind]


def type_of(name: str, array: Any) -> str:
    """Of rows, where bytes are Q8_0's blocks."""
    dtype = array.dtype.name if hasattr(array.dtype, "name") else str(array.dtype).split(".")[-1]
    for each in ROW_TYPES:
        if DTYPES.get(each, "uint8") == dtype:
            return each
    raise TypeError(
        f"{name} has dtype {array.dtype}; it must be float32, float16, bfloat16, or uint8 for Q8_0"
    )


def empty_rows(like: Any, kind: str, leading: Sequence[int], cols: int) -> Any:
    """New rows of `cols` values of that type, as an array of `like`'s kind."""
    values, size = block_of(kind)
    if cols % values:
        raise ValueError(f"y_type {kind!r} needs rows that are a multiple of {values}, not {cols}")
    return empty("x", like, DTYPES.get(kind, "uint8"), (*leading, cols // values * size))


def result_rows(like: Any, out: Any, y_type: str | None, leading: Sequence[int], cols: int) -> Any:
    """The caller's `out`, or new rows of `y_type`: by default `like`'s, or float32 after Q8_0."""
    if y_type is not None:
        one_of("y_type", y_type, ROW_TYPES)
    if out is None:
        own = type_of("x", like)
        return empty_rows(like, y_type or (own if own in DTYPES else "f32"), leading, cols)
    require_array("out", out)
    if y_type not in (None, type_of("out", out)):
        raise TypeError(f"out has dtype {out.dtype}, but y_type is {y_type!r}")
    return writable("out", out)
