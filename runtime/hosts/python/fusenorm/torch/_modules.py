"""The forward passes that replace those of norm modules, one for each convention.

Each is mixed in ahead of the module's own class, whose forward it calls for anything but plain
inference on the CPU.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch._C import (
    _are_functorch_transforms_active,
    _get_tracing_state,
    _is_any_autocast_enabled,
    _len_torch_dispatch_stack,
    is_grad_enabled,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from . import _ops

_HALVES = (torch.float16, torch.bfloat16)
_FLOATS = (torch.float32, *_HALVES)
_PLAIN = (nn.Parameter, Tensor, type(None))
_REFUSALS = (TypeError, ValueError, RuntimeError)


def _usable(x: Any, *parameters: Any) -> bool:
    """Whether the kernels give all that the original would."""
    if (is_compiling() or _get_tracing_state()) and torch.onnx.is_in_onnx_export():
        return False
    learning = is_grad_enabled()
    for each in (x, *parameters):
        if each is not None and not (
            (type(each) in _PLAIN or torch.compiler.is_exporting())
            and each.is_cpu
            and each.dtype in _FLOATS
            and not (learning and each.requires_grad)
        ):
            return False
    return not (x is None or x.is_nested or x.layout is not torch.strided or _transformed())


def _transformed() -> bool:
    return (
        forward_ad._current_level >= 0
        or _are_functorch_transforms_active()
        or _is_any_autocast_enabled()
    )


def _recorded() -> bool:
    """Whether something is watching the dispatcher, and would miss a direct call."""
    return bool(is_compiling() or _get_tracing_state() or _len_torch_dispatch_stack())


def _worth_trying(x: Any, weight: Any, bias: Any) -> bool:
    """A quicker test for eager inference, which leaves it to the kernels to refuse an operand.

    torch's LayerNorm is one kernel, and on a short row leaves no time for _usable.
    """
    return (
        not _recorded()
        and type(x) is Tensor
        and type(weight) is nn.Parameter
        and type(bias) in _PLAIN
        and not is_grad_enabled()
        and x.is_cpu
        and x.dtype in _FLOATS
        and not _transformed()
    )


def _rms_norm(*arguments: Any) -> Tensor:
    y: Tensor = (_ops.rms_norm if _recorded() else _ops.run_rms_norm)(*arguments)
    return y


def _elementwise_rms_norm(x: Tensor, *arguments: Any) -> Tensor:
    """For originals made of elementwise operators, whose result is laid out like their input."""
    y = _rms_norm(x, *arguments)
    return y if x.is_contiguous() else torch.empty_like(x, dtype=y.dtype).copy_(y)


class Fused(nn.Module):
    """The base of every swapped module. Parameters are read anew on each call."""

    original: type[nn.Module]

    def _parameter(self, name: str) -> Any:
        # Module.__getattr__ takes longer than a short norm.
        parameters = self._parameters
        return parameters[name] if name in parameters else getattr(self, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        from ._patch import new_fused

        return new_fused, (self.original,), self.__getstate__()  # type: ignore[no-untyped-call]


class LayerNorm(Fused):
    normalized_shape: tuple[int, ...]
    eps: float

    def forward(self, input: Tensor) -> Any:
        weight, bias, shape = (
            self._parameter("weight"),
            self._parameter("bias"),
            self.normalized_shape,
        )
        if _worth_trying(input, weight, bias):
            try:
                return _ops.run_layer_norm(input, weight, bias, self.eps, -len(shape))
            except _REFUSALS:
                pass
        if not (_usable(input, weight, bias) and shape and input.shape[-len(shape) :] == shape):
            return super().forward(input)
        run = _ops.layer_norm if _recorded() else _ops.run_layer_norm
        return run(input, weight, bias, self.eps, -len(shape))


class RmsNorm(Fused):
    normalized_shape: tuple[int, ...]
    eps: float | None

    def forward(self, x: Tensor) -> Any:
        weight, shape = self._parameter("weight"), self.normalized_shape
        if not (_usable(x, weight) and shape and x.shape[-len(shape) :] == shape):
            return super().forward(x)
        # torch's default is the epsilon of the type that it computes in.
        eps = torch.finfo(torch.float32).eps if self.eps is None else self.eps
        return _rms_norm(x, weight, eps, -len(shape))


class GroupNorm(Fused):
    num_groups: int
    eps: float

    def forward(self, input: Tensor) -> Any:
        weight, bias = self._parameter("weight"), self._parameter("bias")
        if not _usable(input, weight, bias):
            return super().forward(input)
        run = _ops.group_norm if _recorded() else _ops.run_group_norm
        return run(input, self.num_groups, weight, bias, self.eps)


class LlamaNorm(Fused):
    """Rounds the normalized value to the input's type, then multiplies by the weight."""

    variance_epsilon: float

    def forward(self, hidden_states: Tensor) -> Any:
        x, weight = hidden_states, self._parameter("weight")
        if not (_usable(x, weight) and x.shape[-1:] == weight.shape):
            return super().forward(x)
        dtype = None if x.dtype is weight.dtype else torch.float32
        return _elementwise_rms_norm(
            x, weight, self.variance_epsilon, -1, 0.0, x.dtype in _HALVES, dtype
        )


class GemmaNorm(Fused):
    """Multiplies by 1 + weight in float32, and rounds once."""

    eps: float

    def forward(self, x: Tensor) -> Any:
        weight = self._parameter("weight")
        if not (_usable(x, weight) and x.shape[-1:] == weight.shape):
            return super().forward(x)
        return _elementwise_rms_norm(x, weight, self.eps, -1, 1.0)


class T5Norm(Fused):
    """Rounds the normalized value to the weight's type, which is also the result's."""

    variance_epsilon: float

    def forward(self, hidden_states: Tensor) -> Any:
        x, weight, eps = hidden_states, self._parameter("weight"), self.variance_epsilon
        if not (_usable(x, weight) and x.shape[-1:] == weight.shape):
            return super().forward(x)
        if weight.dtype is x.dtype:
            return _elementwise_rms_norm(x, weight, eps, -1, 0.0, x.dtype in _HALVES)
        if weight.dtype is torch.float32:
            return _elementwise_rms_norm(x, weight, eps, -1, 0.0, False, weight.dtype)
        return weight * _elementwise_rms_norm(x, None, eps, -1, 0.0, False, weight.dtype)
