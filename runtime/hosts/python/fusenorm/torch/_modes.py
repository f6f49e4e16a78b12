"""What torch is doing around a call: recording it, or transforming it."""

from torch._C import (
    _are_functorch_transforms_active,
    _get_tracing_state,
    _is_any_autocast_enabled,
    _len_torch_dispatch_stack,
    _len_torch_function_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling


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
