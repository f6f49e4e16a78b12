"""A linear layer's product: rows of x times rows of weights, which are read where they lie."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Array, ArrayT, require_array, tracked
from ._types import SIZES, TYPES, WEIGHT_TYPES, empty_rows, one_of, result_rows, type_of

RowType = Literal["f32", "f16", "bf16", "q8_0"]
Activation = Literal[
    "gelu", "gelu_tanh", "quick_gelu", "silu", "relu", "soft_cap", "clamped_swiglu"
]

# As in fusenorm_function.
ACTIVATION_NUMBERS = {
    None: 0,
    "gelu": 16,
    "gelu_tanh": 17,
    "quick_gelu": 18,
    "silu": 19,
    "relu": 20,
    "soft_cap": 21,
    "clamped_swiglu": 22,
}
_ALIGNMENT = 64


def _matrix_of(name: str, weights: Any, kind: str | None, experts: bool = False) -> _native._Matrix:
    """A uint8 array is the bytes of `kind`, by default Q8_0's."""
    require_array(name, weights)
    shape = tuple(weights.shape)
    if len(shape) != 2 + experts:
        wanted = "(experts, outputs, inputs), with ids" if experts else "(outputs, inputs)"
        raise ValueError(f"{name} has shape {shape}; it must be {wanted}")
    given = type_of(name, weights)
    if given != "q8_0":
        return TYPES.index(given), shape[-2], shape[-1], weights
    values, size = SIZES[kind := kind or given]
    if shape[-1] % size:
        raise ValueError(f"{name} has shape {shape}; rows of {kind} are blocks of {size} bytes")
    return TYPES.index(kind), shape[-2], shape[-1] // size * values, weights


class PackedMatrix:
    """A copy of `weights`, (outputs, inputs), which `type` may round or quantize to Q8_0.

    A uint8 array is ggml's blocks of `type`, or else Q8_0's.
    """

    def __init__(self, weights: Array, type: str | None = None) -> None:
        if type is not None:
            one_of("type", type, WEIGHT_TYPES)
        blocks = type if type is not None and SIZES[type][0] > 1 else None
        given = _matrix_of("weights", weights, blocks)
        self._allocate(type or TYPES[given[0]], *given[1:3])
        _native.pack(self._matrix, given)

    def _allocate(self, kind: str, outputs: int, inputs: int) -> None:
        memory = np.empty(
            _native.matrix_bytes(TYPES.index(kind), outputs, inputs) + _ALIGNMENT, np.uint8
        )
        values, size = SIZES[kind]
        rows = memory[-memory.ctypes.data % _ALIGNMENT :][: outputs * inputs // values * size]
        self._matrix = (TYPES.index(kind), outputs, inputs, rows.reshape(outputs, -1))

    @property
    def type(self) -> str:
        return TYPES[self._matrix[0]]

    @property
    def shape(self) -> tuple[int, int]:
        """(outputs, inputs)"""
        return self._matrix[1:3]

    @property
    def nbytes(self) -> int:
        return self._matrix[3].nbytes

    def unpack(self) -> NDArray[np.float32]:
        """The weights that a product uses, exactly."""
        return self._unpack_as("f32")

    def _unpack_as(self, kind: str) -> NDArray[Any]:
        rows: NDArray[Any] = empty_rows(self._matrix[3], kind, self.shape[:1], self.shape[1])
        _native.unpack(self._matrix, _matrix_of("weights", rows, kind))
        return rows

    def __repr__(self) -> str:
        return f"<fusenorm.PackedMatrix of {self.type}, shape {self.shape}>"

    def __getstate__(self) -> tuple[str, tuple[int, int], NDArray[Any]]:
        kind = "f32" if self.type == "bf16" else self.type  # NumPy has no bfloat16.
        return self.type, self.shape, self._unpack_as(kind)

    def __setstate__(self, state: tuple[str, tuple[int, int], NDArray[Any]]) -> None:
        kind, shape, rows = state
        self._allocate(kind, *shape)
        _native.pack(self._matrix, _matrix_of("weights", rows, kind))


def _weights_of(
    name: str, weights: PackedMatrix | Array, kind: str | None, experts: bool
) -> _native._Matrix:
    if not isinstance(weights, PackedMatrix):
        matrix = _matrix_of(name, weights, kind, experts)
    elif experts:
        raise TypeError(f"{name} is a PackedMatrix; with ids it must be an array of experts")
    else:
        matrix = weights._matrix
    if kind is not None and kind != TYPES[matrix[0]]:
        raise TypeError(f"{name} is of {TYPES[matrix[0]]}, but weights_type is {kind!r}")
    return matrix


def _ids_of(ids: Array, x: Array, weights: Any, gate: Any) -> NDArray[np.int32]:
    require_array("ids", ids)
    given = np.asarray(ids)
    if given.dtype.kind not in "iu":
        raise TypeError(f"ids has dtype {ids.dtype}; it must be of integers")
    if given.ndim == 0 or tuple(x.shape[:-1]) not in (given.shape[:-1], given.shape):
        raise ValueError(
            f"ids has shape {given.shape}, and x {tuple(x.shape)}; they must be "
            "(tokens, used), and (tokens, inputs) or (tokens, used, inputs)"
        )
    experts = len(weights)
    if gate is not None and len(gate) != experts:
        raise ValueError(f"gate has {len(gate)} experts, and weights {experts}")
    copy = given.astype(np.int32, order="C")
    if given.itemsize >= 4 and (changed := given[copy != given]).size:
        raise ValueError(f"ids holds {changed[0]}: it must be from 0 to {experts - 1}")
    return copy


def product(
    x: ArrayT,
    weights: PackedMatrix | Array,
    bias: Array | None = None,
    *,
    activation: Activation | None = None,
    soft_cap: float = 0,
    gate: PackedMatrix | Array | None = None,
    gate_bias: Array | None = None,
    y_type: RowType | None = None,
    out: ArrayT | None = None,
    weights_type: str | None = None,
    narrow: bool = False,
    ids: Array | None = None,
    limit: float = 0,
) -> ArrayT:
    """activation(x @ weights.T + bias), over x's last axis. A uint8 x is as a norm writes it.

    With a gate, it is activation(x @ gate.T + gate_bias) * (x @ weights.T + bias).

    Arrays of weights are read in place: floats, or uint8 blocks of `weights_type`, such as
    "iq4_xs". `narrow` lets x be rounded to bf16 for bf16 weights, where that is faster.

    With `ids`, (tokens, used), the weights are (experts, outputs, inputs) and a bias is (experts,
    outputs). x has a row for each token or for each id, and the result is (tokens, used, outputs).
    "clamped_swiglu" is gpt-oss's activation, and needs a gate and a `limit`.
    """
    require_array("x", x)
    if weights_type is not None:
        one_of("weights_type", weights_type, WEIGHT_TYPES)
    matrix = _weights_of("weights", weights, weights_type, ids is not None)
    gates = None if gate is None else _weights_of("gate", gate, weights_type, ids is not None)
    if activation not in ACTIVATION_NUMBERS:
        known = ", ".join(map(repr, ACTIVATION_NUMBERS))
        raise ValueError(f"activation is {activation!r}; it must be one of {known}")
    chosen = None if ids is None else _ids_of(ids, x, weights, gate)
    y = result_rows(x, out, y_type, x.shape[:-1] if chosen is None else chosen.shape, matrix[1])
    function = ACTIVATION_NUMBERS[activation]
    _native.product(
        x, matrix, bias, gates, gate_bias, chosen, function, soft_cap, limit, bool(narrow), y
    )
    result: ArrayT = tracked(y, x, weights, bias, gate, gate_bias)
    return result
