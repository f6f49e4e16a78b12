"""Swaps norm modules by changing their class, so hooks and state dicts stay as they are."""

import dataclasses
import functools
import re
from collections import Counter
from typing import Any

import torch
from torch import nn

from . import _modules

_TORCH: dict[type[nn.Module], type[_modules.Fused]] = {
    nn.LayerNorm: _modules.LayerNorm,
    nn.RMSNorm: _modules.RmsNorm,
    nn.GroupNorm: _modules.GroupNorm,
}

# By name, so that transformers need not be installed. Look-alikes such as Gemma3nRMSNorm differ in
# their offset or rounding: a class belongs here only once a test has compared it.
TRANSFORMERS: dict[str, type[_modules.Fused]] = {
    "LlamaRMSNorm": _modules.LlamaNorm,
    "MistralRMSNorm": _modules.LlamaNorm,
    "Qwen2RMSNorm": _modules.LlamaNorm,
    "Qwen2MoeRMSNorm": _modules.LlamaNorm,
    "Qwen2VLRMSNorm": _modules.LlamaNorm,
    "Qwen2_5_VLRMSNorm": _modules.LlamaNorm,
    "Qwen3RMSNorm": _modules.LlamaNorm,
    "Qwen3MoeRMSNorm": _modules.LlamaNorm,
    "Qwen3VLTextRMSNorm": _modules.LlamaNorm,
    "Qwen3NextRMSNorm": _modules.GemmaNorm,
    "Qwen3_5RMSNorm": _modules.GemmaNorm,
    "GemmaRMSNorm": _modules.GemmaNorm,
    "Gemma2RMSNorm": _modules.GemmaNorm,
    "Gemma3RMSNorm": _modules.GemmaNorm,
    "T5LayerNorm": _modules.T5Norm,
    "MT5LayerNorm": _modules.T5Norm,
    "UMT5LayerNorm": _modules.T5Norm,
}


@dataclasses.dataclass(frozen=True)
class Report:
    """What patch did, by each module's name in the model."""

    swapped: dict[str, str]
    """The original class of each module that now runs on fusenorm."""
    left: dict[str, str]
    """Why each other norm was left as it was."""

    def __str__(self) -> str:
        return "\n".join(
            f"{verb} {len(modules)}"
            + "".join(f"\n  {count} x {what}" for what, count in Counter(modules.values()).items())
            for verb, modules in (("swapped", self.swapped), ("left", self.left))
        )


def patch(model: nn.Module) -> Report:
    """Makes the model's norms run on fusenorm, in place.

    A swapped module runs its original forward where gradients are needed, or where a tensor is not
    a plain float32, float16 or bfloat16 one on the CPU. Patching twice changes nothing.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is of type {type(model).__name__}; it must be a torch.nn.Module")
    report = Report({}, {})
    bypassed = {
        id(norm)
        for layer in model.modules()
        if isinstance(layer, nn.TransformerEncoderLayer) and _has_fast_path(layer)
        for norm in (layer.norm1, layer.norm2)
    }
    for name, module in model.named_modules():
        original: type = module.original if isinstance(module, _modules.Fused) else type(module)
        fused = _fused_class(original)
        if fused is None:
            if _is_norm(module):
                report.left[name] = f"{original.__name__}: not a class that fusenorm knows"
        elif "forward" in vars(module):
            report.left[name] = f"{original.__name__}: something else has replaced its forward"
        elif id(module) in bypassed:
            report.left[name] = (
                f"{original.__name__}: TransformerEncoderLayer's fast path does not call it"
            )
        else:
            if not isinstance(module, _modules.Fused):
                module.__class__ = fused
            report.swapped[name] = original.__name__
    return report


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
    """Undoes patch, as before torch.jit.script."""
    for module in model.modules():
        if isinstance(module, _modules.Fused):
            module.__class__ = _unfused_class(type(module))


def _unfused_class(swapped: type) -> Any:
    """Keeps what was derived from a swapped class since, as register_parametrization does."""
    if not issubclass(swapped, _modules.Fused):
        return swapped
    if "original" in vars(swapped):
        return swapped.original
    bases = tuple(map(_unfused_class, swapped.__bases__))
    return type(swapped.__name__.replace("Fused", ""), bases, dict(vars(swapped)))


def new_fused(original: type) -> nn.Module:
    """For pickle and deepcopy, which cannot find the swapped classes by name."""
    return object.__new__(_fused_class(original) or original)


@functools.cache
def _fused_class(original: type) -> type[nn.Module] | None:
    mixin = _TORCH.get(original)
    if original.__module__.startswith("transformers.models."):
        mixin = TRANSFORMERS.get(original.__name__)
    if mixin is None:
        return None
    return type("Fused" + original.__name__, (mixin, original), {"original": original})
