"""The compiled extension. Its functions write into arrays that the caller has allocated."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

version: str

class ContextFullError(ValueError): ...

def target() -> str: ...
def set_num_threads(n: int) -> None: ...
def get_num_threads() -> int: ...
def after_fork() -> None: ...
def empty_like(like: object, /) -> NDArray[Any] | None: ...
def norm(
    kind: int,
    x: object,
    residual: object,
    weight: object,
    bias: object,
    out: object,
    sum_out: object,
    moments_out: object,
    eps: float,
    axis: int,
    options: Mapping[str, object],
    /,
) -> None: ...
def norm_backward(
    kind: int,
    x: object,
    weight: object,
    dy: object,
    dsum: object,
    dx: object,
    dweight: object,
    dbias: object,
    eps: float,
    axis: int,
    weight_offset: float,
    /,
) -> None: ...

# These two allocate their results. `settings` are the kind, and those after the bias of `norm` in
# torch/_autograd.py.
def node_forward(
    ctx: object, x: object, residual: object, weight: object, bias: object, settings: object, /
) -> Any: ...
def node_backward(ctx: object, dy: object, dsum: object, /) -> Any: ...
def rms_norm_rope(
    x: object,
    weight: object,
    cos: object,
    sin: object,
    eps: float,
    weight_offset: float,
    interleaved: bool,
    out: object,
    /,
) -> None: ...
def merge_moments(into: object, other: object, /) -> None: ...
def weight_norm(v: object, g: object, out: object, /) -> None: ...
def channel_norm(
    kind: int,
    x: object,
    num_groups: int,
    mean: object,
    var: object,
    weight: object,
    bias: object,
    eps: float,
    silu: bool,
    out: object,
    mean_out: object,
    variance_out: object,
    /,
) -> None: ...
def is_channels_last(x: object, /) -> bool: ...

# A matrix is its fusenorm_type, outputs, inputs, and an array of its rows: floats, or their bytes.
_Matrix: TypeAlias = tuple[int, int, int, object]

def types() -> list[tuple[str, int, int]]: ...
def matrix_bytes(type: int, outputs: int, inputs: int, /) -> int: ...
def pack(matrix: _Matrix, weights: _Matrix, /) -> None: ...
def unpack(matrix: _Matrix, out: _Matrix, /) -> None: ...
def product(
    x: object,
    weights: _Matrix,
    bias: object,
    gate: _Matrix | None,
    gate_bias: object,
    ids: object,
    activation: int,
    soft_cap: float,
    limit: float,
    narrow: bool,
    out: object,
    /,
) -> None: ...
def attention(
    q: object,
    k: object,
    v: object,
    types: tuple[int, int],
    value_dim: int,
    mask: object,
    sinks: object,
    slopes: object,
    causal: bool,
    window: int,
    scale: float | None,
    soft_cap: float,
    narrow: bool,
    out: object,
    /,
) -> None: ...

class QuantizedCopy:
    def __init__(self, thorough: bool, /) -> None: ...
    def refresh(self, weight: object, /) -> None: ...
    def clear(self) -> None: ...

class Program:
    def __init__(self, instructions: list[Any], widths: list[int], slots: list[int], /) -> None: ...

def run_programs(calls: list[Any], x: object, y: object, kept: object, /) -> bool: ...

class Model:
    @staticmethod
    def load(folder: bytes, weights: str | None, no_fuse: bool, /) -> Model: ...
    def info(self) -> dict[str, Any]: ...
    def next_token(
        self, logits: NDArray[np.float32], ids: NDArray[np.int32], generated: int, /
    ) -> int: ...
    def end_ids(self) -> tuple[int, ...]: ...
    def begin_ids(self) -> tuple[int, ...]: ...
    def pad_ids(self) -> tuple[int, ...]: ...

class Session:
    def __init__(self, model: Model, context: int, profile: bool, /) -> None: ...
    def check(
        self,
        ids: NDArray[np.int32],
        lengths: NDArray[np.uintp],
        token_types: NDArray[np.int32],
        last_only: bool,
        /,
    ) -> None: ...
    def step(
        self,
        ids: NDArray[np.int32],
        lengths: NDArray[np.uintp],
        token_types: NDArray[np.int32],
        last_only: bool,
        causal: bool,
        output: NDArray[np.float32],
        /,
    ) -> None: ...
    def truncate(self, position: int, /) -> None: ...
    def reset(self) -> None: ...
    def context(self) -> int: ...
    def position(self) -> int: ...
    def profile(self) -> dict[str, float]: ...
