"""Says what accelerate took, and what that is likely to gain."""

from typing import Any

import torch
from torch import nn

from . import _parts
from ._modes import FLOATS
from ._patch import Report
from ._swapped import class_of


def _is_usable(weight: Any) -> bool:
    return type(weight) in (nn.Parameter, torch.Tensor) and weight.is_cpu and weight.dtype in FLOATS


def _type_of(module: nn.Module) -> str:
    return str(next(module.parameters()).dtype).removeprefix("torch.")


def _summary(model: nn.Module, weights: str | None, whole: set[nn.Module]) -> str:
    """By the share of the matrices' weights that we multiply."""
    everything = taken = fast = 0
    for module in model.modules():
        for weight in module.parameters(recurse=False):
            if (
                not isinstance(module, nn.Embedding)
                and not nn.parameter.is_lazy(weight)
                and weight.dim() > 1
            ):
                everything += weight.numel()
                if (module in whole or isinstance(module, _parts.Linear)) and _is_usable(weight):
                    taken += weight.numel()
                    quantized = isinstance(module, _parts.Matrix) and module.quantized_copy()
                    fast += weight.numel() if quantized or weight.dtype is not torch.float32 else 0
    share = f"fusenorm has {taken / max(everything, 1):.0%} of the matrices' weights"
    if 2 * taken <= everything:
        return f"expect little gain: {share}"
    if 2 * fast > everything:
        return f"expect a large gain: {share}, most of them in {weights or '16 bits'}"
    return f"expect a gain on short or padded inputs, and little on long, full ones: {share}"


def describe(
    model: nn.Module, weights: str | None, outcomes: dict[nn.Module, str], norms: Report
) -> Report:
    """`outcomes` has "" for each outermost program, and otherwise why a module is none."""
    swapped: dict[str, str] = {}
    left: dict[str, str] = {}
    whole: set[nn.Module] = set()
    for name, module in model.named_modules():
        layers = list(module) if isinstance(module, nn.ModuleList) else []
        if len(set(map(class_of, layers))) > 1:
            layers = []
        if module in whole:
            pass
        elif not all(map(_is_usable, module.parameters())):
            if layers and layers[0] in outcomes:
                left[name] = f"stack of {len(layers)}: its weights are not plain floats on the CPU"
        elif layers and all(each in outcomes for each in layers):
            what = f"stack of {len(layers)} {class_of(layers[0]).__name__}"
            if reason := next(filter(None, map(outcomes.get, layers)), None):
                left[name] = f"{what}: {reason}; its parts are taken one by one"
            else:
                swapped[name] = f"{what}, in {_type_of(module)}"
                whole.update(module.modules())
        elif outcomes.get(module) == "":
            swapped[name] = f"{class_of(module).__name__}, in {_type_of(module)}"
            whole.update(module.modules())
        elif isinstance(module, _parts.Linear):
            swapped[name] = f"Linear, in {_type_of(module)}"
        elif isinstance(module, _parts.Attention) and not isinstance(module, _parts.Part):
            swapped[name] = f"the attention of {class_of(module).__name__}"
        if weights and isinstance(module, _parts.Matrix):
            if reason := module.why_not_quantized():
                left[name] = f"{class_of(module).__name__}: not in {weights}, since {reason}"
            else:
                swapped[name] = f"{class_of(module).__name__}, in {weights}"
        for said, ours in ((norms.swapped, swapped), (norms.left, left)):
            if name in said and module not in whole:
                ours[name] = said[name]
    return Report(swapped, left, _summary(model, weights, whole))
