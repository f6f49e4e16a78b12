"""Chooses what to take of a model, and changes the class of each such module."""

import functools
from typing import Any

from torch import nn

from .._types import one_of
from . import _parts, _pooled
from ._arguments import likely_signatures
from ._known_code import ChangedError, UnfitError, is_transformers
from ._loops import plain_loop
from ._parts import Accelerated, Settings
from ._patch import Report, patch_norms, require_module
from ._report import describe
from ._routes import uses_interface
from ._swapped import STATE, class_of, restore

_MOST_LINEAR_LAYERS = 10  # In a block.
_MOST_THOROUGH_BYTES = 4 << 20


def accelerate(
    model: nn.Module, weights: str | None = None, *, skip_padding: bool = False
) -> Report:
    """Makes a transformer's inference faster, in place: whole blocks, or else their parts.

    Kernels read the parameters where they lie. `weights="q8_0"` keeps a quantized copy of the
    linear layers instead: faster, and less accurate. With `skip_padding`, a block always gives
    zeros at padded positions. The original modules still run where a call needs them, as in
    training. `unpatch` undoes it.
    """
    require_module(model)
    if weights is not None:
        one_of("weights", weights, ["q8_0"])
    size = sum(
        each.numel() * each.element_size()
        for module in model.modules()
        if isinstance(module, nn.Linear)
        for each in module.parameters()
    )
    settings = Settings(weights, bool(skip_padding), size <= _MOST_THOROUGH_BYTES)
    norms = Report({}, {})
    for module in model.modules():
        if isinstance(module, Accelerated):
            restore(module)
    patch_norms(model, norms)
    for module in model.modules():
        _swap(module, _mixin_for(module, settings), settings)
    outcomes: dict[nn.Module, str] = {}
    _probe(model, outcomes)
    for module in model.modules():
        if isinstance(module, _parts.Matrix) and (copy := module.quantized_copy()):
            copy.refresh(module.matrix())
    return describe(model, weights, outcomes, norms)


def _mixin_for(module: nn.Module, settings: Settings) -> type[Accelerated] | None:
    kind = type(module)
    if kind is nn.Linear:
        return _parts.Linear
    if kind is nn.TransformerEncoderLayer:
        return _parts.TorchLayer
    if pooled := _pooled.pooled_kind(module):
        return pooled
    if not is_transformers(kind):
        return None
    if plain_loop(kind.forward):
        return _parts.Stack
    if 1 <= sum(class_of(each) is nn.Linear for each in module.modules()) <= _MOST_LINEAR_LAYERS:
        return _parts.Part
    return _parts.Attention if uses_interface(kind.forward) else None


def _swap(module: nn.Module, mixin: type[Accelerated] | None, settings: Settings) -> None:
    if mixin is None:
        return
    classes: tuple[Any, Any] = type(module), mixin
    module.__class__ = _class_for(*classes, settings)
    vars(module)[STATE] = _parts.State()
    attention: Any = module._modules.get("self_attn")
    if mixin is _parts.TorchLayer and settings.weights and type(attention) is nn.MultiheadAttention:
        for each in (attention, attention.out_proj):  # Only the layer's program reads their copies.
            _swap(each, _parts.Matrix, settings)


def _probe(module: nn.Module, outcomes: dict[nn.Module, str]) -> None:
    """Notes "" for each outermost part that is a program, and why for each that is not."""
    if isinstance(module, _parts.Part) and module not in outcomes:
        errors = []
        for signature in likely_signatures(module):
            try:
                module.find_program(signature)
            except UnfitError as error:
                errors.append(error)
            else:
                outcomes[module] = ""
                return
        outcomes[module] = str(errors[0]) if errors else "it has no linear layer of torch's own"
        if not errors or not isinstance(errors[0], ChangedError):
            settings = module.fusenorm_settings
            restore(module)
            _swap(
                module, _parts.Attention if uses_interface(type(module).forward) else None, settings
            )
    for child in module.children():
        if outcomes.get(child) != "":
            _probe(child, outcomes)


class _LikeOriginal(type):
    """torch's quantizers, among others, look up an nn.Linear by its exact class."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is vars(cls).get("original")

    def __hash__(cls) -> int:
        return type.__hash__(vars(cls).get("original", cls))


@functools.cache
def _class_for(original: Any, mixin: Any, settings: Settings) -> Any:
    # transformers looks a model's settings up by its class's name, and saves that name.
    members: dict[str, Any] = {
        "__module__": original.__module__,
        "__qualname__": original.__qualname__,
        "original": original,
        "fusenorm_settings": settings,
    }
    members["__reduce_ex__"] = lambda self, _: (
        new_part,
        (original, mixin, settings),
        self.__getstate__(),
    )
    if replacement := getattr(mixin, "replacement", None):
        # With the original's signature, which transformers reads.
        members["forward"] = functools.wraps(original.forward)(
            lambda self, *arguments, **keywords: replacement(self, *arguments, **keywords)
        )
    if mixin is _pooled.Sentences:
        members |= _pooled.sentences_members(original)
    return (_LikeOriginal if original is nn.Linear else type(original))(
        original.__name__, (mixin, original), members
    )


def new_part(original: type, mixin: type, settings: Settings) -> Any:
    """For pickle and deepcopy, which cannot find the swapped classes by name."""
    return object.__new__(_class_for(original, mixin, settings))


def new_accelerated(original: Any, weights: str | None, skip_padding: bool) -> Any:
    """What the pickles of 0.1.0 call for an encoder. It is accelerated once it has its layers."""

    def set_state(self: nn.Module, state: Any) -> None:
        self.__class__ = original
        original.__setstate__(self, state)
        accelerate(self, weights, skip_padding=skip_padding)

    return object.__new__(type(original.__name__, (original,), {"__setstate__": set_state}))
