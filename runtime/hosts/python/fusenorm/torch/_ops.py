"""The registered operators, for torch.compile and torch.export.

Each `run_*` function is an operator's body, which eager code may call without the dispatcher.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _native
from .._arrays import refuse_tangent
from .._channels import GROUP_NORM
from .._types import LAYER_NORM, RMS_NORM
from ._autograd import dense, gradients, remember

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _image_like(x: Tensor) -> Tensor:
    """In the memory format that torch's own group_norm returns."""
    layout = _CHANNELS_LAST.get(x.dim())
    if layout is None or x.is_contiguous() or not 0 < x.stride(1) < x.stride(-1):
        return dense(x)
    return torch.empty_like(x, memory_format=layout)


def run_layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    axis: int = -1,
) -> Tensor:
    y = dense(x)
    _native.norm(LAYER_NORM, x, None, weight, bias, y, None, None, eps, axis, {})
    return y


def run_rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    eps: float = 1e-6,
    axis: int = -1,
    weight_offset: float = 0.0,
    round_normalized: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    y = dense(x, dtype)
    options = {"weight_offset": weight_offset, "round_normalized": round_normalized}
    _native.norm(RMS_NORM, x, None, weight, None, y, None, None, eps, axis, options)
    return y


def run_add_layer_norm(
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> tuple[Tensor, Tensor]:
    y, total = dense(x), dense(residual)
    _native.norm(LAYER_NORM, x, residual, weight, bias, y, total, None, eps, -1, {})
    return y, total


def run_add_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor | None = None, eps: float = 1e-6
) -> tuple[Tensor, Tensor]:
    y, total = dense(x), dense(residual)
    _native.norm(RMS_NORM, x, residual, weight, None, y, total, None, eps, -1, {})
    return y, total


def run_group_norm(
    x: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    silu: bool = False,
) -> Tensor:
    y = _image_like(x)
    if not y.is_contiguous():
        x = x.contiguous(memory_format=_CHANNELS_LAST[x.dim()])
    _native.channel_norm(
        GROUP_NORM, x, num_groups, None, None, weight, bias, eps, silu, y, None, None
    )
    return y


layer_norm, rms_norm, add_layer_norm, add_rms_norm, group_norm = (
    torch.library.custom_op(
        "fusenorm::" + body.__name__.removeprefix("run_"), body, mutates_args=(), device_types="cpu"
    )
    for body in (run_layer_norm, run_rms_norm, run_add_layer_norm, run_add_rms_norm, run_group_norm)
)

# What each returns, for tracing. The dispatcher leaves out trailing arguments at their defaults.
layer_norm.register_fake(lambda x, *_: dense(x))
rms_norm.register_fake(lambda x, *rest: dense(x, *rest[5:]))
add_layer_norm.register_fake(lambda x, residual, *_: (dense(x), dense(residual)))
add_rms_norm.register_fake(lambda x, residual, *_: (dense(x), dense(residual)))
group_norm.register_fake(lambda x, *_: _image_like(x))


def _make_differentiable(op: Any, kind: int, names: str) -> None:
    """`names` are its arguments, in order."""
    order = names.split()
    general = "x", "residual", "weight", "bias", "eps", "axis", "weight_offset"

    def setup(ctx: Any, inputs: Any, output: Any) -> None:
        given = {"axis": -1, "weight_offset": 0.0} | dict(zip(order, inputs, strict=True))
        remember(ctx, (kind, *map(given.get, general)), output)

    def backward(ctx: Any, *results: Tensor) -> Any:
        found = dict(zip(general, gradients(ctx, *results), strict=False))
        return tuple(map(found.get, order))

    op.register_autograd(backward, setup_context=setup)


_make_differentiable(layer_norm, LAYER_NORM, "x weight bias eps axis")
_make_differentiable(rms_norm, RMS_NORM, "x weight eps axis weight_offset round_normalized dtype")
_make_differentiable(add_layer_norm, LAYER_NORM, "x residual weight bias eps")
_make_differentiable(add_rms_norm, RMS_NORM, "x residual weight eps")

_LIBRARY = torch.library.Library("fusenorm", "FRAGMENT")  # type: ignore[no-untyped-call]


def _guard_forward_mode(name: str) -> None:
    """custom_op drops tangents. torch.func hides them from the body."""
    op = getattr(torch.ops.fusenorm, name).default
    names = [argument.name for argument in op._schema.arguments]
    autograd = torch.library.get_kernel(op, "AutogradCPU")

    def guarded(keyset: Any, *arguments: Any) -> Any:
        if forward_ad._current_level >= 0:
            for each in zip(names, arguments, strict=False):
                refuse_tangent(*each)
        return autograd.call_boxed(keyset, *arguments)

    _LIBRARY.impl(name, guarded, "AutogradCPU", with_keyset=True)  # type: ignore[no-untyped-call]


for _name in ("layer_norm", "rms_norm", "add_layer_norm", "add_rms_norm", "group_norm", "norm"):
    _guard_forward_mode(_name)
