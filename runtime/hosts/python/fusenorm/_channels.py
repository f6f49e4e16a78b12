"""The norms over channels, which are axis 1, and feature scaling on the same kernel.

A channels-last x, one that is dense once axis 1 is moved to the end, is used where it is and gives
a channels-last result. With `silu` a norm returns silu(y). With `return_stats` it returns
(y, mean, variance), the last two in float32 and the variance biased.
"""

from __future__ import annotations

import operator
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import (
    Array,
    ArrayT,
    empty,
    empty_in_layout,
    in_kind_of,
    refuse_tangent,
    require_array,
    to_numpy,
    tracked,
    writable,
)

GROUP_NORM, INSTANCE_NORM, BATCH_NORM = 0, 1, 2
_Operands = tuple[
    int, Any, Any, Any, Any, float, bool
]  # Groups, mean, var, weight, bias, eps, silu.


@overload
def group_norm(
    x: ArrayT,
    num_groups: int,
    weight: Array | None = ...,
    bias: Array | None = ...,
    eps: float = ...,
    *,
    silu: bool = ...,
    out: ArrayT | None = ...,
    return_stats: Literal[False] = ...,
) -> ArrayT: ...
@overload
def group_norm(
    x: ArrayT,
    num_groups: int,
    weight: Array | None = ...,
    bias: Array | None = ...,
    eps: float = ...,
    *,
    silu: bool = ...,
    out: ArrayT | None = ...,
    return_stats: Literal[True],
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
def group_norm(
    x: ArrayT,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    silu: bool = False,
    out: ArrayT | None = None,
    return_stats: bool = False,
) -> Any:
    """Normalizes each group of channels of each sample. Statistics are (batch, num_groups)."""
    operands = (num_groups, None, None, weight, bias, eps, silu)
    return _norm(GROUP_NORM, x, operands, out, return_stats)


@overload
def instance_norm(
    x: ArrayT,
    weight: Array | None = ...,
    bias: Array | None = ...,
    eps: float = ...,
    *,
    silu: bool = ...,
    out: ArrayT | None = ...,
    return_stats: Literal[False] = ...,
) -> ArrayT: ...
@overload
def instance_norm(
    x: ArrayT,
    weight: Array | None = ...,
    bias: Array | None = ...,
    eps: float = ...,
    *,
    silu: bool = ...,
    out: ArrayT | None = ...,
    return_stats: Literal[True],
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
def instance_norm(
    x: ArrayT,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    silu: bool = False,
    out: ArrayT | None = None,
    return_stats: bool = False,
) -> Any:
    """Normalizes each channel of each sample. Statistics are (batch, channels)."""
    return _norm(INSTANCE_NORM, x, (0, None, None, weight, bias, eps, silu), out, return_stats)


@overload
def batch_norm(
    x: ArrayT,
    mean: Array | None,
    var: Array | None,
    weight: Array | None = ...,
    bias: Array | None = ...,
    eps: float = ...,
    *,
    silu: bool = ...,
    out: ArrayT | None = ...,
    return_stats: Literal[False] = ...,
) -> ArrayT: ...
@overload
def batch_norm(
    x: ArrayT,
    mean: Array | None,
    var: Array | None,
    weight: Array | None = ...,
    bias: Array | None = ...,
    eps: float = ...,
    *,
    silu: bool = ...,
    out: ArrayT | None = ...,
    return_stats: Literal[True],
) -> tuple[ArrayT, ArrayT, ArrayT]: ...
def batch_norm(
    x: ArrayT,
    mean: Array | None,
    var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    eps: float = 1e-5,
    *,
    silu: bool = False,
    out: ArrayT | None = None,
    return_stats: bool = False,
) -> Any:
    """Normalizes each channel by `mean` and `var`, or by the batch's own if both are None."""
    return _norm(BATCH_NORM, x, (0, mean, var, weight, bias, eps, silu), out, return_stats)


def min_max_scale(
    x: ArrayT,
    feature_range: tuple[float, float] = (0.0, 1.0),
    *,
    data_min: ArrayLike | Array | None = None,
    data_max: ArrayLike | Array | None = None,
) -> ArrayT:
    """Maps each feature (axis 1) from [data_min, data_max] onto `feature_range`.

    A bound is a number or has one per feature; by default it is the data's own, NaN aside. A
    feature whose bounds are equal maps to the range's low end.
    """
    low, high = map(float, feature_range)
    if not -np.inf < low < high < np.inf:
        raise ValueError(f"feature_range is {feature_range}; it must be finite and increasing")
    require_array("x", x)
    if x.ndim < 2 or 0 in x.shape:
        return batch_norm(x, None, None)  # It refuses the first, and the second has no bounds.
    least = _bound("data_min", data_min, x, np.fmin)
    most = _bound("data_max", data_max, x, np.fmax)
    if (least > most).any():
        raise ValueError(f"data_min exceeds data_max for feature {np.argmax(least > most)}")

    # The kernel's operands are float32. An exact power of two in the variance keeps the weight in
    # range for any spread, and the bias makes up for the rounding of the mean.
    spread = np.where(most > least, most - least, np.inf)
    variance = 4.0 ** np.clip(np.frexp(spread)[1], -63, 63)
    scale = (high - low) / spread
    mean = least.astype(np.float32)
    rest = (variance, scale * np.sqrt(variance), low + (mean - least) * scale)
    var, weight, bias = (each.astype(np.float32) for each in rest)
    y = batch_norm(x, mean, var, weight, bias, 0.0)
    # Rounding may pass the high end by an ulp, which only a value past data_max should.
    if data_max is not None:
        inside = to_numpy(x) <= most.reshape(-1, *[1] * (x.ndim - 2))
        y[in_kind_of(y, inside & (to_numpy(y) > high))] = high
    elif isinstance(y, np.ndarray):
        np.minimum(y, y.dtype.type(high), out=y)
    else:
        y.clamp_(max=high)
    return y


def _bound(name: str, given: Any, x: Any, extreme: np.ufunc) -> NDArray[np.float64]:
    features = x.shape[1]
    refuse_tangent(name, given)
    if given is None:
        given = extreme.reduce(to_numpy(x), axis=(0, *range(2, x.ndim)))
    bound = to_numpy(given).astype(np.float64)
    if bound.shape not in ((), (features,)):
        raise ValueError(f"{name} has shape {bound.shape}; x has {features} features")
    if np.isinf(bound).any():
        raise ValueError(f"{name} is infinite for feature {np.argmax(np.isinf(bound))}")
    return np.broadcast_to(bound, features)


def _norm(kind: int, x: Any, operands: _Operands, out: Any, return_stats: bool) -> Any:
    channels_last = _native.is_channels_last(x)
    if out is not None:
        y = writable("out", out)
    else:
        y = empty_in_layout(x) if channels_last else empty("x", x)
    mean = variance = None
    if return_stats and x.ndim >= 2:
        shape = x.shape[1:2] if kind == BATCH_NORM else x.shape[:2]
        if kind == GROUP_NORM:
            shape = (x.shape[0], min(max(operator.index(operands[0]), 0), x.shape[1]))
        mean, variance = empty("x", x, "float32", shape), empty("x", x, "float32", shape)
        mean[...] = variance[...] = np.nan  # What the statistics of no values stay.
    _native.channel_norm(kind, x, *operands, y, mean, variance)
    y = tracked(y, x, *operands)
    return (y, mean, variance) if return_stats else y
