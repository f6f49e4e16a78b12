"""Swaps norm modules by changing their class, so hooks and state dicts stay as they are."""

import dataclasses
import functools
import re
from collections import Counter
from typing import Any

import torch
from torch import nn

from . import _modules
from ._originals import Methods, is_wrapped, methods_of
from ._recognize import Form, recognize
from ._swapped import restore

_TORCH: dict[type[nn.Module], type[_modules.Fused]] = {
    nn.LayerNorm: _modules.LayerNorm,
    nn.RMSNorm: _modules.RmsNorm,
    nn.GroupNorm: _modules.GroupNorm,
}


@dataclasses.dataclass(frozen=True)
class Report:
    """What patch or accelerate did, by each module's name in the model."""

    swapped: dict[str, str]
    """What each module is that now runs on fusenorm."""
    left: dict[str, str]
    """Why each other norm or stack was left as it was."""
    summary: str = ""
    """From accelerate: what gain to expect."""

    def __str__(self) -> str:
        return (self.summary and self.summary + "\n") + "\n".join(
            f"{verb} {len(modules)}"
            + "".join(f"\n  {count} x {what}" for what, count in Counter(modules.values()).items())
            for verb, modules in (("swapped", self.swapped), ("left", self.left))
        )


def patch(model: nn.Module) -> Report:
    """Makes the model's norms run on fusenorm, in place.

    A swapped module runs its original forward where a tensor is not a plain float32, float16 or
    bfloat16 one on the CPU, as does a GroupNorm that needs gradients. Patching twice changes
    nothing.
    """
    require_module(model)
    report = Report({}, {})
    patch_norms(model, report)
    return report


def require_module(model: Any) -> None:
    if not isinstance(model, nn.Module):
        hint = (
            ", such as its .model" if isinstance(getattr(model, "model", None), nn.Module) else ""
        )
        raise TypeError(
            f"model is of type {type(model).__name__}; it must be a torch.nn.Module{hint}"
        )


def patch_norms(model: nn.Module, report: Report) -> None:
    bypassed = {
        id(norm)
        for layer in model.modules()
        if isinstance(layer, nn.TransformerEncoderLayer) and _has_fast_path(layer)
        for norm in (layer.norm1, layer.norm2)
    }
    for name, module in model.named_modules():
        original = module.original if isinstance(module, _modules.Fused) else type(module)
        if not (isinstance(module, _modules.Fused) or _is_norm(module)):
            continue
        if "forward" in vars(module):
            reason = "something else has replaced its forward"
        elif id(module) in bypassed:
            reason = "TransformerEncoderLayer's fast path does not call it"
        else:
            reason = _swap(module)
        if reason:
            report.left[name] = f"{original.__name__}: {reason}"
        else:
            report.swapped[name] = original.__name__


def _swap(module: nn.Module) -> str:
    """Returns why it could not, if so."""
    if isinstance(module, _modules.Fused):
        if module.is_current():
            return ""
        restore(module)
    original: Any = type(module)
    if is_wrapped(methods := methods_of(original)):
        return "something else has wrapped its class's code"
    form = None if original in _TORCH else recognize(module, original)
    if isinstance(form, str):
        return form
    module.__class__ = _fused_class(original, form, methods)
    return ""


def _has_fast_path(layer: nn.TransformerEncoderLayer) -> bool:
    """Whether inference can run the layer as one operator, which reads its norms' weights.

    These are those of torch's conditions that do not vary from call to call.
    """
    try:
        attention = layer.self_attn
        return bool(
            torch.backends.mha.get_fastpath_enabled()
            and attention.batch_first
            and attention._qkv_same_embed_dim
            and attention.in_proj_bias is not None
            and attention.num_heads % 2 == 0
            and layer.activation_relu_or_gelu
            and layer.norm1.eps == layer.norm2.eps
        )
    except AttributeError:  # A subclass with other parts, which that operator could not read.
        return False


def _is_norm(module: nn.Module) -> bool:
    """Tells a norm from a convolution or a block that is only named after one."""
    classes = [each for each in type(module).__mro__ if each is not nn.Module]
    torchs = [each for each in classes if each.__module__.startswith("torch.nn.modules.")]
    if torchs:
        return any("Norm" in each.__name__ for each in torchs)
    has_layers = any(
        name != "parametrizations" and (list(child.parameters()) or _is_norm(child))
        for name, child in module.named_children()
    )
    return not has_layers and any(
        re.search("Norm(?![a-z])|Normali[sz]", each.__name__) for each in classes
    )


def unpatch(model: nn.Module) -> None:
    """Undoes patch and accelerate."""
    for module in model.modules():
        restore(module)


def new_fused(original: type) -> Any:
    """For pickle and deepcopy, which cannot find the swapped classes by name."""
    return object.__new__(_unpickled_class(original))


@functools.cache
def _unpickled_class(original: Any) -> Any:
    """A module is recognized again once it has its state, since its class may have changed."""

    def set_state(self: nn.Module, state: Any) -> None:
        self.__class__ = original
        original.__setstate__(self, state)
        _swap(self)

    return type(original.__name__, (original,), {"__setstate__": set_state})


@functools.cache
def _fused_class(original: type[nn.Module], form: Form | None, methods: Methods) -> type[nn.Module]:
    mixin = _TORCH.get(original, _modules.RecognizedNorm)
    members: dict[str, Any] = {
        "original": original,
        "fusenorm_form": form,
        "fusenorm_methods": methods,
    }
    members["__reduce_ex__"] = lambda self, _: (new_fused, (original,), self.__getstate__())
    return type("Fused" + original.__name__, (mixin, original), members)
