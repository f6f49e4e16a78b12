"""A module whose class we have changed, and how it gets its own back."""

from typing import Any

from torch import nn

STATE = "_fusenorm_state"
"""The attribute in which accelerate keeps what it has learned of a module."""


class Swapped(nn.Module):
    """The base of every class that takes the place of a module's own.

    TorchScript and torch's quantizer know a module by its exact class, so it is restored for them.
    """

    original: type[nn.Module]

    def __prepare_scriptable__(self) -> nn.Module:
        restore(self)
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "qconfig" and value is not None:
            restore(self)


def restore(module: nn.Module) -> None:
    if isinstance(module, Swapped):
        module.__class__ = _unfused_class(type(module))
        vars(module).pop(STATE, None)


def class_of(module: nn.Module) -> Any:
    """Its own, before any swap."""
    return (
        vars(type(module)).get("original", type(module))
        if isinstance(module, Swapped)
        else type(module)
    )


def _unfused_class(swapped: type) -> Any:
    """Keeps what was derived from a swapped class since, as register_parametrization does."""
    if not issubclass(swapped, Swapped):
        return swapped
    if "original" in vars(swapped):
        return swapped.original
    bases = tuple(map(_unfused_class, swapped.__bases__))
    return type(swapped.__name__.replace("Fused", ""), bases, dict(vars(swapped)))
