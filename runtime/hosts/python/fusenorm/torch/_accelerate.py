"""Puts the executor under a model's encoders, by changing the class of each."""

import functools
from typing import Any

from torch import nn

from .._types import one_of
from ._blocks import UnfitError
from ._families import Family, family_of
from ._modes import recorded, transformed
from ._patch import Report, patch_norms, require_module
from ._stack import OneLayer, Stack
from ._swapped import Swapped, restore


class Accelerated(Swapped):
    _fusenorm_stack: Stack

    def __reduce_ex__(self, protocol: Any) -> Any:
        state = self.__getstate__()  # type: ignore[no-untyped-call]
        stack = state.pop("_fusenorm_stack")
        return new_accelerated, (self.original, stack.weights, stack.skip_padding), state


def accelerate(
    model: nn.Module, weights: str | None = None, *, skip_padding: bool = False
) -> Report:
    """Runs each of the model's encoder stacks as one call, and patches its other norms. In place.

    `weights="q8_0"` quantizes the stacks' copy of the weights: faster, and less accurate. With
    `skip_padding`, a stack gives zeros at padded positions. The original layers still run where a
    call needs more than their last hidden state, as in training. `unpatch` undoes it.
    """
    require_module(model)
    if weights is not None:
        one_of("weights", weights, ["q8_0"])
    report, taken, seen = Report({}, {}), set[nn.Module](), set[nn.Module]()
    for name, module in model.named_modules():
        if module in seen:
            continue
        original = module.original if isinstance(module, Accelerated) else type(module)
        family = family_of(original)
        layers = getattr(module, family.layers, None) if family else module
        if not isinstance(layers, nn.ModuleList) or not (family or _is_stack(layers)):
            continue
        seen.update(layers.modules())
        where = f"{name}.{family.layers}".lstrip(".") if family else name
        what = f"stack of {len(layers)}" + (f" {type(layers[0]).__name__}" if layers else "")
        try:
            _swap(module, original, family, weights, skip_padding)
        except UnfitError as reason:
            report.left[where] = f"{what}: {reason}"
        else:
            report.swapped[where] = f"{what}, in {weights or 'float32'}"
            taken.update(layers.modules())
    patch_norms(model, report, but=taken)
    return report


def _is_stack(layers: nn.ModuleList) -> bool:
    return bool(layers) and all(
        any("Attention" in type(part).__name__ for part in layer.modules()) for layer in layers
    )


def _swap(
    encoder: Any, original: type, family: Family | None, weights: str | None, skip_padding: bool
) -> None:
    if family is None:
        raise UnfitError("not in an encoder that fusenorm knows")
    restore(encoder)
    if "forward" in vars(encoder):
        raise UnfitError(f"something has replaced the forward of its {original.__name__}")
    stack = Stack(family, weights, skip_padding)
    stack.pack(getattr(encoder, family.layers))
    encoder._fusenorm_stack = stack
    encoder.__class__ = _accelerated_class(original, family)


def new_accelerated(original: type, weights: str | None, skip_padding: bool) -> Any:
    """For pickle and deepcopy. The copy packs its own weights when it first runs."""
    family = family_of(original)
    if family is None:
        return object.__new__(original)
    encoder = object.__new__(_accelerated_class(original, family))
    vars(encoder)["_fusenorm_stack"] = Stack(family, weights, skip_padding)
    return encoder


@functools.cache
def _accelerated_class(original: Any, family: Family) -> Any:
    def derive(*bases: type, **members: Any) -> Any:
        # transformers looks a model's settings up by its class's name, and saves that name.
        names = {"__module__": original.__module__, "__qualname__": original.__qualname__}
        return type(original.__name__, bases, names | members)

    def one_layer(self: Any) -> OneLayer:
        return OneLayer(self._fusenorm_stack, self._modules[family.layers])

    view_class = derive(original, **{family.layers: property(one_layer)})

    # Only this call sees the one layer, through a second object with the same attributes.
    @functools.wraps(original.forward)
    def forward(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if recorded() or self.training or transformed():
            return original.forward(self, *arguments, **keywords)
        view = object.__new__(view_class)
        object.__setattr__(view, "__dict__", vars(self))
        return original.forward(view, *arguments, **keywords)

    return derive(Accelerated, original, original=original, forward=forward)
