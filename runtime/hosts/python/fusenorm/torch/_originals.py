"""Whether a class still runs its own code, and not what a profiler or a library has put there."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn
from torch.nn import functional

Methods = tuple[tuple[Any, str, Callable[..., Any]], ...]
"""Where each function is found, by what name, and the function."""

# What torch's own modules call.
_FUNCTIONALS = {nn.LayerNorm: "layer_norm", nn.RMSNorm: "rms_norm", nn.GroupNorm: "group_norm"}


def methods_of(kind: type[nn.Module]) -> Methods:
    """Its forward, and the other functions of its own that this calls by name."""
    methods: Any = [(kind, "forward", kind.forward)]
    for _, _, method in methods:
        for name in getattr(getattr(method, "__code__", None), "co_names", ()):
            found = getattr(kind, name, None)
            known = any(name == each[1] for each in methods)
            if inspect.isfunction(found) and not known and not hasattr(nn.Module, name):
                methods.append((kind, name, found))
    for base, name in _FUNCTIONALS.items():
        if issubclass(kind, base):
            methods.append((functional, name, getattr(functional, name)))
    return tuple(methods)


def is_wrapped(methods: Methods) -> bool:
    """Whether one of them stands in for another function, or was written for somewhere else."""
    for holder, name, method in methods:
        owner = next((c for c in getattr(holder, "__mro__", ()) if name in vars(c)), None)
        module, qualified = holder.__name__, name
        if owner is not None:
            module, qualified = owner.__module__, f"{owner.__qualname__}.{name}"
        if not inspect.isfunction(method) or hasattr(method, "__wrapped__"):
            return True
        if (method.__globals__.get("__name__"), method.__qualname__) != (module, qualified):
            return True
    return False
