"""The norms over rows. These allocate the results; the extension checks and computes."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Array, ArrayT, empty, is_tensor, require_array, tracked, writable
from ._types import BLOCKS, DTYPES, L2_NORM, LAYER_NORM, RMS_NORM

if TYPE_CHECKING:
    from typing_extensions import Unpack

MOMENTS = np.dtype([("count", "u8"), ("mean", "f8"), ("m2", "f8")])
"""Welford's state for some values: how many, their mean, and their summed squared deviations."""

_DIFFERENTIABLE = frozenset(("bias", "weight_offset", "round_normalized", "y_type"))
_FLOAT_TYPES = (None, "f32", "f16", "bf16")
_NDARRAY = np.ndarray  # NumPy's module has a __getattr__, which slows every look-up in it.


class Options(TypedDict, total=False):
    """Further keywords of the norms over rows. Each is the field of that name in fusenorm.h."""

    x_bias: Array | None
    x_scale: float
    x_norm: bool
    x_weight: Array | None
    scale: Array | None
    shift: Array | None
    weight_offset: float
    groups: int
    weight_cols: int
    gate: Array | None
    gate_position: Literal["after", "before"]
    round_normalized: bool
    unrounded_sum: bool
    y_type: Literal["f32", "f16", "bf16", "i8", "q8_0", "q8_k"] | None
    y_fixed_scale: float
    y_scales: Array | None
    mean: Array | None
    inv_std: Array | None
    moments: NDArray[np.void] | None


class RmsOptions(Options, total=False):
    bias: Array | None


def layer_norm(
    x: ArrayT,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    axis: int = -1,
    out: ArrayT | None = None,
    **options: Unpack[Options],
) -> ArrayT:
    """(x - mean) / sqrt(variance + eps) * weight + bias, over `axis` and all axes after it."""
    y: ArrayT = _norm(LAYER_NORM, x, None, weight, bias, out, None, eps, axis, options)
    return y


def rms_norm(
    x: ArrayT,
    weight: Array | None = None,
    eps: float = 1e-6,
    *,
    axis: int = -1,
    out: ArrayT | None = None,
    **options: Unpack[RmsOptions],
) -> ArrayT:
    """x / sqrt(mean(x^2) + eps) * weight, over `axis` and all axes after it."""
    y: ArrayT = _norm(RMS_NORM, x, None, weight, None, out, None, eps, axis, options)
    return y


def add_layer_norm(
    x: ArrayT,
    residual: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    out: ArrayT | None = None,
    sum_out: ArrayT | None = None,
    **options: Unpack[Options],
) -> tuple[ArrayT, ArrayT]:
    """Returns (layer_norm(sum), sum) for sum = x + residual, which has the residual's dtype."""
    return _add_norm(LAYER_NORM, x, residual, weight, bias, out, sum_out, eps, options)


def add_rms_norm(
    x: ArrayT,
    residual: Array,
    weight: Array | None = None,
    eps: float = 1e-6,
    *,
    out: ArrayT | None = None,
    sum_out: ArrayT | None = None,
    **options: Unpack[RmsOptions],
) -> tuple[ArrayT, ArrayT]:
    """Returns (rms_norm(sum), sum) for sum = x + residual, which has the residual's dtype."""
    return _add_norm(RMS_NORM, x, residual, weight, None, out, sum_out, eps, options)


def norm_add_norm(
    x: ArrayT,
    residual: Array,
    first_weight: Array | None,
    weight: Array | None,
    eps: float = 1e-6,
    *,
    out: ArrayT | None = None,
    sum_out: ArrayT | None = None,
    **options: Unpack[RmsOptions],
) -> tuple[ArrayT, ArrayT]:
    """Returns (rms_norm(sum, weight), sum) for sum = residual + rms_norm(x, first_weight).

    `weight_offset` applies to both weights.
    """
    both = dict(x_norm=True, x_weight=first_weight, **options)
    return _add_norm(RMS_NORM, x, residual, weight, None, out, sum_out, eps, both)


def l2_norm(
    x: ArrayT,
    eps: float = 1e-6,
    *,
    axis: int = -1,
    out: ArrayT | None = None,
    **options: Unpack[RmsOptions],
) -> ArrayT:
    """x / sqrt(sum(x^2) + eps), over `axis` and all axes after it."""
    y: ArrayT = _norm(L2_NORM, x, None, None, None, out, None, eps, axis, options)
    return y


def rms_norm_rope(
    x: ArrayT,
    weight: Array | None,
    cos: Array,
    sin: Array,
    eps: float = 1e-6,
    *,
    interleaved: bool = False,
    weight_offset: float = 0,
    out: ArrayT | None = None,
) -> ArrayT:
    """The RMSNorm of each head of [tokens, heads, size], whose first r values then rotate.

    cos and sin are [tokens, r / 2]. Pair i is values i and i + r / 2, or if `interleaved`, 2i and
    2i + 1.
    """
    y = empty("x", x) if out is None else writable("out", out)
    _native.rms_norm_rope(x, weight, cos, sin, eps, weight_offset, bool(interleaved), y)
    result: ArrayT = tracked(y, x, weight, cos, sin)
    return result


def weight_norm(v: ArrayT, g: Array, *, out: ArrayT | None = None) -> ArrayT:
    """g * v / ||v|| for each index of axis 0, as PyTorch's weight_norm with dim=0."""
    require_array("v", v)
    if v.ndim < 2:
        raise ValueError(f"v has shape {tuple(v.shape)}; it must be (outputs, inputs, ...)")
    w = empty("v", v) if out is None else writable("out", out)
    _native.weight_norm(v, g, w)
    result: ArrayT = tracked(w, v, g)
    return result


def compute_moments(x: Array, *, axis: int = -1, groups: int = 1) -> NDArray[np.void]:
    """The MOMENTS of each row, or group of a row, of one slice of rows that are split."""
    require_array("x", x)
    moments = np.zeros((*x.shape[:axis], *([groups] if groups > 1 else [])), MOMENTS)
    states = _as_bytes(moments)
    _native.norm(LAYER_NORM, x, None, None, None, None, None, states, 0, axis, {"groups": groups})
    return moments


def merge_moments(first: NDArray[np.void], second: NDArray[np.void]) -> NDArray[np.void]:
    """The MOMENTS of two slices together. Pass those of whole rows to a norm as `moments`."""
    if np.shape(first) != np.shape(second):
        raise ValueError(f"the moments have shapes {np.shape(first)} and {np.shape(second)}")
    merged = np.array(first, order="C")
    _native.merge_moments(_as_bytes(merged), _as_bytes(second))
    return merged


def _as_bytes(moments: NDArray[np.void]) -> NDArray[np.uint8]:
    if getattr(moments, "dtype", None) != MOMENTS:
        raise TypeError("moments must be a NumPy array of dtype fusenorm.MOMENTS")
    return np.ascontiguousarray(moments).reshape(-1).view(np.uint8)


def _new_result(x: Any, axis: int, y_type: str | None) -> Any:
    if y_type not in BLOCKS:
        return empty("x", x, DTYPES.get(y_type or ""))
    require_array("x", x)
    values, size = BLOCKS[y_type]
    return empty("x", x, "uint8", (*x.shape[:axis], math.prod(x.shape[axis:]) // values * size))


def _is_for_autograd(kind: int, options: Any, x: Any, *others: Any) -> bool:
    """Whether a gradient may be wanted of the call, and the backward pass can give it."""
    torch = sys.modules.get("torch")
    if kind == L2_NORM or torch is None or not isinstance(x, torch.Tensor):
        return False
    if options:
        if not _DIFFERENTIABLE.issuperset(options) or options.get("y_type") not in _FLOAT_TYPES:
            return False
        others = (*others, options.get("bias"))
    learned = x.requires_grad
    for each in others:
        if isinstance(each, torch.Tensor):
            learned = learned or each.requires_grad
        elif each is not None:
            return False
    return bool((learned and torch.is_grad_enabled()) or torch.compiler.is_compiling())


def _with_autograd(
    kind: int, x: Any, residual: Any, weight: Any, bias: Any, eps: float, axis: int, options: Any
) -> Any:
    import fusenorm.torch._autograd as autograd

    if not options:
        return autograd.norm(kind, x, residual, weight, bias, eps, axis)
    y_type = options.get("y_type")
    dtype = None if y_type is None else getattr(sys.modules["torch"], DTYPES[y_type])
    offset, rounds = options.get("weight_offset", 0.0), bool(options.get("round_normalized"))
    bias = options.get("bias", bias)
    return autograd.norm(kind, x, residual, weight, bias, eps, axis, offset, rounds, dtype)


def _norm(
    kind: int,
    x: Any,
    residual: Any,
    weight: Any,
    bias: Any,
    out: Any,
    total: Any,
    eps: float,
    axis: int,
    options: Any,
) -> Any:
    # A short call costs about a microsecond, so the common case calls no further Python function.
    if out is not None:
        y = writable("out", out)
    elif (
        type(x) is not _NDARRAY
        and total is None
        and _is_for_autograd(kind, options, x, weight, bias)
    ):
        return _with_autograd(kind, x, None, weight, bias, eps, axis, options)
    elif "y_type" in options or (y := _native.empty_like(x)) is None:
        y = _new_result(x, axis, options.get("y_type"))
    if options:
        if options.get("moments") is not None:
            options["moments"] = _as_bytes(options["moments"])
        for name in ("mean", "inv_std", "y_scales"):
            if name in options:
                writable(name, options[name])
    _native.norm(kind, x, residual, weight, bias, y, total, None, eps, axis, options)
    if type(y) is _NDARRAY:
        return y
    return tracked(y, x, residual, weight, bias, *options.values())


def _add_norm(
    kind: int,
    x: Any,
    residual: Any,
    weight: Any,
    bias: Any,
    out: Any,
    sum_out: Any,
    eps: float,
    options: Any,
) -> tuple[Any, Any]:
    if sum_out is not None:
        require_array("residual", residual)
        total = writable("sum_out", sum_out)
    elif (
        type(x) is not _NDARRAY
        and out is None
        and is_tensor(residual)
        and _is_for_autograd(kind, options, x, residual, weight, bias)
    ):
        both: tuple[Any, Any] = _with_autograd(kind, x, residual, weight, bias, eps, -1, options)
        return both
    elif (total := _native.empty_like(residual)) is None:
        total = empty("residual", residual)
    y = _norm(kind, x, residual, weight, bias, out, total, eps, -1, options)
    if type(total) is _NDARRAY:
        return y, total
    return y, tracked(total, x, residual, options.get("x_bias"), options.get("x_weight"))
