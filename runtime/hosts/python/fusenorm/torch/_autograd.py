"""LayerNorm and RMSNorm with their gradients, as one call that eager code or a tracer can make."""

from typing import Any

import torch
from torch import Tensor
from torch._C import is_grad_enabled
from torch._C._functorch import is_legacy_batchedtensor

from .. import _native
from .._types import LAYER_NORM
from ._modes import recorded, transformed


def dense(x: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    if dtype is None and x.is_contiguous():
        return torch.empty_like(x)  # Parsing a keyword takes as long as a short norm.
    return torch.empty_like(x, dtype=dtype, memory_format=torch.contiguous_format)


def norm(
    kind: int,
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    axis: int,
    weight_offset: float = 0.0,
    round_normalized: bool = False,
    dtype: torch.dtype | None = None,
) -> Any:
    """y, or with a residual (y, sum), by the quickest route that loses nothing."""
    if not (records := recorded()) and is_grad_enabled():
        settings = kind, eps, axis, weight_offset, round_normalized, dtype
        return _Norm.apply(x, residual, weight, bias, settings)
    results = (_forward_op if records else _forward)(
        kind, x, residual, weight, bias, eps, axis, weight_offset, round_normalized, dtype
    )
    return results[0] if residual is None else tuple(results)


def _forward(
    kind: int,
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    axis: int,
    weight_offset: float,
    round_normalized: bool,
    dtype: torch.dtype | None,
) -> list[Tensor]:
    y, total = dense(x, dtype), None if residual is None else dense(residual)
    options = {"weight_offset": weight_offset, "round_normalized": round_normalized}
    _native.norm(kind, x, residual, weight, bias, y, total, None, eps, axis, options)
    return [y] if total is None else [y, total]


def _new_gradients(
    s: Tensor, axis: int, dtype: torch.dtype, wanted: list[bool]
) -> list[Tensor | None]:
    """Of s, weight and bias. Autograd rounds the last two to their own types."""
    of_s, of_weight, of_bias = wanted
    row = s.shape[axis:]
    return [
        dense(s, None if dtype is s.dtype else dtype) if of_s else None,
        s.new_empty(row, dtype=torch.float32) if of_weight else None,
        s.new_empty(row, dtype=torch.float32) if of_bias else None,
    ]


def _backward(
    kind: int,
    s: Tensor,
    weight: Tensor | None,
    dy: Tensor,
    dsum: Tensor | None,
    eps: float,
    axis: int,
    weight_offset: float,
    dtype: torch.dtype,
    wanted: list[bool],
) -> list[Tensor]:
    """The gradients that are wanted."""
    dx, dweight, dbias = gradients = _new_gradients(s, axis, dtype, wanted)
    _native.norm_backward(kind, s, weight, dy, dsum, dx, dweight, dbias, eps, axis, weight_offset)
    return [each for each in gradients if each is not None]


def _differentiable_backward(
    kind: int,
    s: Tensor,
    weight: Tensor | None,
    dy: Tensor,
    dsum: Tensor | None,
    eps: float,
    axis: int,
    weight_offset: float,
    dtype: torch.dtype,
    wanted: list[bool],
) -> list[Tensor]:
    """The same in torch's float64 operators, for second derivatives and batches of gradients."""
    axes, d, dy = tuple(range(axis % s.dim(), s.dim())), s.double(), dy.double()
    g = dy * (weight_offset + (1 if weight is None else weight.double()))
    if kind == LAYER_NORM:
        d, g = d - d.mean(axes, True), g - g.mean(axes, True)
    spread = d.square().mean(axes, True) + eps
    factor = spread.masked_fill(spread == 0, torch.inf).rsqrt()
    z = d * factor
    dx = factor * (g - z * (g * z).mean(axes, True)) + (0 if dsum is None else dsum)
    totals = (each.sum_to_size(s.shape[axis:]).float() for each in (dy * z, dy))
    return [each for each, want in zip((dx.to(dtype), *totals), wanted, strict=True) if want]


_forward_op = torch.library.custom_op(
    "fusenorm::norm", _forward, mutates_args=(), device_types="cpu"
)
_backward_op = torch.library.custom_op(
    "fusenorm::norm_backward", _backward, mutates_args=(), device_types="cpu"
)
_forward_op.register_fake(
    lambda _, x, residual, *rest: (
        [dense(x, rest[-1])] + ([] if residual is None else [dense(residual)])
    )
)
_backward_op.register_fake(
    lambda _, s, *rest: [each for each in _new_gradients(s, rest[4], *rest[6:]) if each is not None]
)


def remember(ctx: Any, inputs: Any, output: Any) -> None:
    """`inputs` are norm's arguments, and `output` is [y] or [y, sum]."""
    kind, x, residual, weight, bias, eps, axis, weight_offset, *_ = inputs
    ctx.save_for_backward(x if residual is None else output[1], weight)
    dtype = x.dtype if residual is None else torch.promote_types(x.dtype, residual.dtype)
    ctx.settings = kind, eps, axis, weight_offset, dtype
    ctx.learned = [each is not None and each.requires_grad for each in (x, residual, weight, bias)]


def _needs_operators(dy: Tensor, dsum: Tensor | None) -> bool:
    batched = is_legacy_batchedtensor(dy) or (dsum is not None and is_legacy_batchedtensor(dsum))
    return batched or is_grad_enabled() or transformed()


def gradients(ctx: Any, dy: Tensor, dsum: Tensor | None = None) -> list[Tensor | None]:
    """Of x, the residual, the weight and the bias."""
    kind, eps, axis, offset, dtype = ctx.settings
    of_x, of_residual, of_weight, of_bias = ctx.learned
    (s, weight), wanted = ctx.saved_tensors, [of_x or of_residual, of_weight, of_bias]
    run: Any = _backward_op if recorded() else _backward
    if _needs_operators(dy, dsum):
        run = _differentiable_backward
    found = run(kind, s, weight, dy, dsum, eps, axis, offset, dtype, wanted)
    dbias, dweight = found.pop() if of_bias else None, found.pop() if of_weight else None
    return [found[0] if of_x else None, found[0] if of_residual else None, dweight, dbias]


_forward_op.register_autograd(
    lambda ctx, results: (None, *gradients(ctx, *results), *[None] * 5), setup_context=remember
)


class _Norm(torch.autograd.Function):
    """The operator's eager twin, which saves two trips through the dispatcher."""

    forward = staticmethod(_native.node_forward)

    @staticmethod
    def backward(ctx: Any, dy: Tensor, dsum: Tensor | None = None) -> Any:
        if recorded() or _needs_operators(dy, dsum):
            return *gradients(ctx, dy, dsum), None
        return _native.node_backward(ctx, dy, dsum)
