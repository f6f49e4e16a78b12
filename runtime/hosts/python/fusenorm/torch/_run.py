"""Runs the programs of one module, or of several in turn, as one native call."""

from typing import Any

import torch
from torch import Tensor, nn

from .. import _native
from . import _cache, _padding
from ._arguments import Call
from ._program import Program

_MANY_TOKENS = 32
_HAS_MATRIX_UNIT = bool(torch.cpu._is_amx_tile_supported())


def torch_is_faster(x: Tensor) -> bool:
    """Unless the weights are quantized. It has kernels for AMX, and we have none."""
    return _HAS_MATRIX_UNIT and x.dtype is torch.bfloat16 and x.numel() > _MANY_TOKENS * x.shape[-1]


def learns(module: nn.Module, x: Tensor) -> bool:
    return torch.is_grad_enabled() and (
        x.requires_grad or any(each.requires_grad for each in module.parameters())
    )


def unpadded(mask: Any, x: Tensor) -> Tensor | None:
    """The tokens that a mask lets see themselves."""
    batch, tokens, _ = x.shape
    if (
        mask is None
        or mask.shape[0] not in (1, batch)
        or mask.shape[1] != 1
        or mask.shape[2] not in (1, tokens)
        or mask.shape[3] != tokens
    ):
        return None
    own = mask[:, 0].expand(batch, tokens, tokens).diagonal(0, 1, 2)
    kept: Tensor = own != 0 if own.dtype is torch.uint8 else own > torch.finfo(own.dtype).min
    return kept.contiguous().view(torch.uint8)


def run(
    owner: nn.Module,
    programs: list[Program],
    calls: list[Call],
    x: Tensor,
    kept: Tensor | None = None,
) -> Tensor | None:
    """x is [batch, tokens, width]. None means that torch has to run, and nothing changed."""
    views: Any = [(None, None)] * len(programs)
    extensions: list[_cache.Extension] = []
    if calls[0].cache is not None and any(wanted := [each.cached for each in programs]):
        if not (found := _cache.extend(calls[0].cache, wanted, x)):
            return None
        views, extensions = found
    bound = [
        (program.native, *call.tensors, *cached)
        for program, call, cached in zip(programs, calls, views, strict=True)
    ]
    padding = _padding.current.get()
    if padding is not None and not padding.covers(owner, x):
        padding = None
    if padding is not None and not padding.trial:
        kept = padding.kept
    x, y = x.contiguous(), x.new_empty(*x.shape[:2], programs[-1].width)
    if not (
        _native.run_programs(bound, x, y, kept)
        or (kept is not None and _native.run_programs(bound, x, y, None))
    ):
        return None
    for extension in extensions:
        extension.commit()
    if padding is not None and padding.trial:
        padding.parts.add(id(owner))
        if padding.trial == "zeros":
            y[padding.kept == 0] = 0
    return y
