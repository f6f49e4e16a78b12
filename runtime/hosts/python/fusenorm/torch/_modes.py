"""What torch is doing around a call: recording it, or transforming it."""

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _get_tracing_state,
    _is_any_autocast_enabled,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn import functional
from torch.nn.modules.module import _global_forward_hooks, _global_forward_pre_hooks

FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_LINEAR, _ATTENTION = torch._C._nn.linear, torch._C._nn.scaled_dot_product_attention


def transformed() -> bool:
    return (
        forward_ad._current_level >= 0
        or _are_functorch_transforms_active()
        or _is_any_autocast_enabled()
    )


def watched() -> bool:
    """Whether a TorchFunctionMode expects torch's own functions. Export's does not."""
    return bool(_len_torch_function_stack()) and not _len_torch_dispatch_stack()


def recorded() -> bool:
    """Whether something is watching the dispatcher, and would miss a direct call."""
    return bool(is_compiling() or _get_tracing_state() or _len_torch_dispatch_stack())


def undisturbed() -> bool:
    """Whether nothing would miss torch's own modules and functions, if we ran in their place."""
    return not (
        recorded()
        or _len_torch_function_stack()
        or transformed()
        or _global_forward_hooks
        or _global_forward_pre_hooks
        or functional.linear is not _LINEAR
        or functional.scaled_dot_product_attention is not _ATTENTION
    )


def is_plain(x: object) -> bool:
    """Whether it is an ordinary tensor of floats on the CPU, with something in it."""
    return (
        type(x) is torch.Tensor
        and x.is_cpu
        and x.dtype in FLOATS
        and x.layout is torch.strided
        and x.numel() > 0
    )
