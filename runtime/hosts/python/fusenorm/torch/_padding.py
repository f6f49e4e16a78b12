"""Skips a batch's padding, where a trial has shown that the result does not depend on it."""

import contextvars
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ._arguments import SIMPLE
from ._watch import has_hook


class Padding(NamedTuple):
    """What the call that is under way lets its parts leave out."""

    kept: Tensor
    """[batch, tokens] of uint8."""
    parts: set[int]
    """The ids of the modules that have a row for each of those tokens."""
    trial: str | None = None
    """A trial computes every row, and adds to `parts`. With "zeros" it then clears the padding."""

    def covers(self, part: nn.Module, x: Tensor) -> bool:
        return (
            x.dim() == 3
            and x.shape[:2] == self.kept.shape
            and (bool(self.trial) or id(part) in self.parts)
        )


current: contextvars.ContextVar[Padding | None] = contextvars.ContextVar("padding", default=None)
Run = Callable[[dict[str, Any]], Any]


def _under(padding: Padding, run: Run, inputs: dict[str, Any]) -> Any:
    token = current.set(padding)
    try:
        return run(inputs)
    finally:
        current.reset(token)


def _side_of(kept: Tensor) -> str | None:
    """Where all the padding is, if there is some and it leaves each sequence a token."""
    if kept.all():
        return None
    if kept[:, 0].all() and (kept[:, 1:] <= kept[:, :-1]).all():
        return "right"
    return "left" if kept[:, -1].all() and (kept[:, 1:] >= kept[:, :-1]).all() else None


class Trials:
    """Of one model, for each kind of call."""

    def __init__(self, model: nn.Module) -> None:
        # A hook may read what the padding holds, and would see the trials.
        self._usable = not any(has_hook(each) or each.training for each in model.modules())
        self._parts: dict[Any, set[int]] = {}

    def call(self, run: Run, inputs: Any, result_of: Callable[[Any], Any]) -> Any:
        """`result_of` picks all that the caller will read of what `run` returns."""
        mask = inputs.get("attention_mask") if isinstance(inputs, Mapping) else None
        if not (
            self._usable
            and type(mask) is Tensor
            and mask.dim() == 2
            and mask.is_cpu
            and mask.numel()
            and all(type(each) in (Tensor, *SIMPLE) for each in inputs.values())
        ):
            return run(inputs)
        kept, ids = mask != 0, inputs.get("input_ids")
        side = _side_of(kept)
        # Some heads find a sequence's end by its ids.
        pads = (
            ids[~kept].unique().tolist()
            if side and ids is not None and ids.shape == kept.shape
            else []
        )
        if len(pads) != 1:
            return run(inputs)
        kind = (
            side,
            pads[0],
            *(
                (name, type(each) if type(each) is Tensor else each)
                for name, each in inputs.items()
            ),
        )
        kept = kept.contiguous().view(torch.uint8)
        if kind not in self._parts:
            self._parts[kind] = _try(run, inputs, kept, result_of)
        parts = self._parts[kind]
        return _under(Padding(kept, parts), run, inputs) if parts else run(inputs)


def _try(run: Run, inputs: Any, kept: Tensor, result_of: Callable[[Any], Any]) -> set[int]:
    """Runs the most padded sequence with zeros for its padding and without. No bit may differ."""
    row = int(kept.sum(1).argmin())
    one = {
        name: each[row : row + 1]
        if type(each) is Tensor and each.shape[:1] == kept.shape[:1]
        else each
        for name, each in inputs.items()
    }
    parts: set[int] = set()
    try:
        plain, cleared = (
            [
                each
                for each in tree_leaves(
                    result_of(_under(Padding(kept[row : row + 1], parts, trial), run, dict(one)))
                )
                if isinstance(each, Tensor)
            ]
            for trial in ("plain", "zeros")
        )
    except Exception:  # If the whole batch fails too, its own run will say so.
        return set()
    return parts if plain and all(map(torch.equal, plain, cleared)) else set()
