"""A linear layer's product: weights that are packed once, and rows to multiply by them."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Array, ArrayT, require_array, tracked
from ._types import LOW_BIT, ROW_TYPES, TYPES, block_of, empty_rows, one_of, result_rows, type_of

RowType = Literal["f32", "f16", "bf16", "q8_0"]
LowBitType = Literal["q4_0", "q5_0", "q4_k", "q5_k", "q6_k"]
Activation = Literal["gelu", "gelu_tanh", "quick_gelu", "silu", "relu", "soft_cap"]

# As in fusenorm_function.
_ACTIVATIONS = {
    None: 0,
    "gelu": 16,
    "gelu_tanh": 17,
    "quick_gelu": 18,
    "silu": 19,
    "relu": 20,
    "soft_cap": 21,
}
_ALIGNMENT = 64


class PackedMatrix:
    """A copy of `weights`, (outputs, inputs), in the layout that this CPU's kernel reads.

    It has their type unless `type` rounds or quantizes them. A uint8 array is ggml's blocks of
    `type`, by default Q8_0's.
    """

    def __init__(self, weights: Array, type: RowType | LowBitType | None = None) -> None:
        require_array("weights", weights)
        if weights.ndim != 2:
            raise ValueError(
                f"weights has shape {tuple(weights.shape)}; it must be (outputs, inputs)"
            )
        given = type_of("weights", weights)
        kind = given if type is None else one_of("type", type, (*ROW_TYPES, *LOW_BIT))
        if given == "q8_0" and kind in LOW_BIT:
            given = kind
        values, size = block_of(given)
        if weights.shape[1] % size:
            shape = tuple(weights.shape)
            raise ValueError(
                f"weights has shape {shape}; rows of {given} are blocks of {size} bytes"
            )
        self._allocate(kind, weights.shape[0], weights.shape[1] // size * values)
        _native.pack(self._matrix, weights)

    def _allocate(self, kind: str, outputs: int, inputs: int) -> None:
        size = _native.matrix_bytes(TYPES.index(kind), outputs, inputs)
        memory = np.empty(size + _ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % _ALIGNMENT
        self._matrix = (TYPES.index(kind), outputs, inputs, memory[start : start + size])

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
        weights = np.empty(self.shape, np.float32)
        _native.unpack(self._matrix, weights)
        return weights

    def __repr__(self) -> str:
        return f"<fusenorm.PackedMatrix of {self.type}, shape {self.shape}>"

    # Another CPU has another layout, so a pickle holds plain rows.
    def __getstate__(self) -> tuple[str, tuple[int, int], NDArray[Any]]:
        kind = "f32" if self.type == "bf16" else self.type  # NumPy has no bfloat16.
        rows = empty_rows(self._matrix[3], kind, self.shape[:1], self.shape[1])
        _native.unpack(self._matrix, rows)
        return self.type, self.shape, rows

    def __setstate__(self, state: tuple[str, tuple[int, int], NDArray[Any]]) -> None:
        kind, shape, rows = state
        self._allocate(kind, *shape)
        _native.pack(self._matrix, rows)


def product(
    x: ArrayT,
    weights: PackedMatrix,
    bias: Array | None = None,
    *,
    activation: Activation | None = None,
    soft_cap: float = 0,
    gate: PackedMatrix | None = None,
    gate_bias: Array | None = None,
    y_type: RowType | None = None,
    out: ArrayT | None = None,
) -> ArrayT:
    """activation(x @ weights.T + bias), over x's last axis. A uint8 x is Q8_0, as a norm writes it.

    With a gate, it is activation(x @ gate.T + gate_bias) * (x @ weights.T + bias).
    """
    require_array("x", x)
    for name, matrix in [("weights", weights)] + ([] if gate is None else [("gate", gate)]):
        if not isinstance(matrix, PackedMatrix):
            raise TypeError(f"{name} is of type {type(matrix).__name__}; it must be a PackedMatrix")
    if activation not in _ACTIVATIONS:
        known = ", ".join(map(repr, _ACTIVATIONS))
        raise ValueError(f"activation is {activation!r}; it must be one of {known}")
    y = result_rows(x, out, y_type, x.shape[:-1], weights.shape[0])
    packed_gate = None if gate is None else gate._matrix
    function = _ACTIVATIONS[activation]
    _native.product(x, weights._matrix, bias, packed_gate, gate_bias, function, soft_cap, y)
    result: ArrayT = tracked(y, x, bias, gate_bias)
    return result
