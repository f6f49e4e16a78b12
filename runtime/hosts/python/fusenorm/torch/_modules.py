"""The forward passes that replace those of norm modules, one for each convention.

Each is mixed in ahead of the module's own class, whose forward it calls for anything but plain
tensors on the CPU.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch._C import _get_tracing_state, is_grad_enabled
from torch.compiler import is_compiling

from .._types import LAYER_NORM, RMS_NORM
from . import _ops
from ._autograd import norm
from ._modes import FLOATS, recorded, transformed, watched
from ._originals import Methods
from ._recognize import Form, compute
from ._swapped import Swapped

_PLAIN = (nn.Parameter, Tensor, type(None))
_REFUSALS = (TypeError, ValueError, RuntimeError)


def _usable(x: Any, *parameters: Any) -> bool:
    """Whether the kernels give all that the original would."""
    # What a trace or an ONNX export saves must load without us.
    if torch.onnx.is_in_onnx_export() if is_compiling() else _get_tracing_state() or watched():
        return False
    for each in (x, *parameters):
        if each is not None and not (
            (type(each) in _PLAIN or torch.compiler.is_exporting())
            and each.is_cpu
            and each.dtype in FLOATS
        ):
            return False
    return not (x is None or x.is_nested or x.layout is not torch.strided or transformed())


def _worth_trying(x: Any, weight: Any, bias: Any) -> bool:
    """A quicker test for eager inference, which leaves it to the kernels to refuse an operand.

    torch's LayerNorm is one kernel, and on a short row leaves no time for _usable.
    """
    return (
        not (recorded() or watched())
        and type(x) is Tensor
        and type(weight) is nn.Parameter
        and type(bias) in _PLAIN
        and not is_grad_enabled()
        and x.is_cpu
        and x.dtype in FLOATS
        and not transformed()
    )


def _learns(*tensors: Any) -> bool:
    return is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)


def _rms_norm(x: Tensor, weight: Any, *settings: Any) -> Any:
    if recorded():
        return _ops.rms_norm(x, weight, *settings)
    if _learns(x, weight):
        # The original's backward pass reads float32 copies, so these may change in place before it.
        if x.dtype is not torch.float32:
            x = x.clone()
        if weight is not None and (weight.dtype is not torch.float32 or any(settings[2:3])):
            weight = weight.clone()
        return norm(RMS_NORM, x, None, weight, None, *settings)
    return _ops.run_rms_norm(x, weight, *settings)


class Fused(Swapped):
    """The base of every swapped norm. Parameters are read anew on each call."""

    fusenorm_methods: Methods

    def _parameter(self, name: str) -> Any:
        # Module.__getattr__ takes longer than a short norm.
        parameters = self._parameters
        return parameters[name] if name in parameters else getattr(self, name)

    def is_current(self) -> bool:
        """Whether the original's code is still that which we stand in for."""
        for holder, name, method in self.fusenorm_methods:
            if getattr(holder, name) is not method:
                return False
        return True


class LayerNorm(Fused):
    normalized_shape: tuple[int, ...]
    eps: float

    def forward(self, input: Tensor) -> Any:
        weight, bias, shape = (
            self._parameter("weight"),
            self._parameter("bias"),
            self.normalized_shape,
        )
        if not self.is_current():
            return super().forward(input)
        if _worth_trying(input, weight, bias):
            try:
                return _ops.run_layer_norm(input, weight, bias, self.eps, -len(shape))
            except _REFUSALS:
                pass
        if not (_usable(input, weight, bias) and shape and input.shape[-len(shape) :] == shape):
            return super().forward(input)
        if recorded():
            return _ops.layer_norm(input, weight, bias, self.eps, -len(shape))
        return norm(LAYER_NORM, input, None, weight, bias, self.eps, -len(shape))


class RmsNorm(Fused):
    normalized_shape: tuple[int, ...]
    eps: float | None

    def forward(self, x: Tensor) -> Any:
        weight, shape = self._parameter("weight"), self.normalized_shape
        if not (
            self.is_current() and _usable(x, weight) and shape and x.shape[-len(shape) :] == shape
        ):
            return super().forward(x)
        # torch's default is the epsilon of the type that it computes in.
        eps = torch.finfo(torch.float32).eps if self.eps is None else self.eps
        return _rms_norm(x, weight, eps, -len(shape))


class GroupNorm(Fused):
    num_groups: int
    eps: float

    def forward(self, input: Tensor) -> Any:
        weight, bias = self._parameter("weight"), self._parameter("bias")
        if not (self.is_current() and _usable(input, weight, bias)) or _learns(input, weight, bias):
            return super().forward(input)
        run = _ops.group_norm if recorded() else _ops.run_group_norm
        return run(input, self.num_groups, weight, bias, self.eps)


class RecognizedNorm(Fused):
    """Any class that a probe has shown to compute an RMSNorm."""

    fusenorm_form: Form

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        form = self.fusenorm_form
        x, *more = (*arguments, *keywords.values()) or (None,)
        weight = self._parameter("weight") if form.weighted else None
        if more or not (
            self.is_current() and isinstance(x, Tensor) and _usable(x, weight) and x.dim()
        ):
            return super().forward(*arguments, **keywords)
        fits = not form.weighted or (weight is not None and x.shape[-1:] == weight.shape)
        for x_type, weight_type, rounding, dtype in form.types if fits else ():
            if x.dtype is x_type and (weight is None or weight.dtype is weight_type):
                y = compute(
                    _rms_norm, x, weight, getattr(self, form.eps), form.offset, rounding, dtype
                )
                if form.keeps_layout and not x.is_contiguous():
                    return torch.empty_like(x, dtype=dtype).copy_(y)
                return y
        return super().forward(*arguments, **keywords)
