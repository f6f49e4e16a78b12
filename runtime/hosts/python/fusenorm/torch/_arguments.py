"""A module's arguments, by what kind of thing each is."""

import enum
import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ._modes import is_plain
from ._swapped import class_of

SIMPLE = (type(None), bool, int, float, str)


class Argument(enum.Enum):
    MASK = enum.auto()
    BOOLEAN_MASK = enum.auto()
    CACHE = enum.auto()
    TENSOR = enum.auto()


class Angles(NamedTuple):
    """RoPE's cosines and sines."""

    width: int


class Signature(NamedTuple):
    """All of a call that a program depends on."""

    dtype: torch.dtype
    width: int
    others: tuple[tuple[int | str, Any], ...]
    """By position or name: an Argument, Angles, or a simple value."""


class Call(NamedTuple):
    signature: Signature
    tensors: tuple[Any, Any, Any]
    """The mask, the cosines and the sines. Each may be None."""
    cache: Any


def read_call(x: Tensor, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Call | None:
    """`arguments` are those after x. None if one is of a kind that no program takes."""
    others: list[tuple[int | str, Any]] = []
    mask = cos = sin = cache = None
    name: Any
    for name, value in (*enumerate(arguments), *keywords.items()):
        kind: Any = value
        if type(value) is Tensor and not (value.requires_grad and torch.is_grad_enabled()):
            kind = Argument.TENSOR
            if value.dim() == 4 and mask is None and value.dtype in (torch.bool, x.dtype):
                boolean = value.dtype is torch.bool
                kind, mask = (
                    (Argument.BOOLEAN_MASK, value.view(torch.uint8))
                    if boolean
                    else (Argument.MASK, value)
                )
        elif (
            type(value) is tuple
            and len(value) == 2
            and cos is None
            and all(is_plain(each) and not each.requires_grad for each in value)
        ):
            (cos, sin), kind = value, Angles(value[0].shape[-1])
        elif cache is None and type(value).__module__ == "transformers.cache_utils":
            kind, cache = Argument.CACHE, value
        elif type(value) not in SIMPLE:
            return None
        others.append((name, kind))
    return Call(Signature(x.dtype, x.shape[-1], tuple(others)), (mask, cos, sin), cache)


def likely_signatures(module: nn.Module) -> Iterator[Signature]:
    """Before any call, by the names that transformers gives to arguments."""
    weights: list[Any] = [each.weight for each in module.modules() if class_of(each) is nn.Linear]
    head_dim = next((each.head_dim for each in module.modules() if hasattr(each, "head_dim")), 0)
    kinds = {"attention_mask": Argument.MASK, "position_embeddings": Angles(head_dim)}  # type: ignore[arg-type]
    parameters = list(inspect.signature(class_of(module).forward).parameters.values())[2:]
    others = tuple(
        (each.name, kinds.get(each.name))
        for each in parameters
        if each.name in kinds
        or (each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD)
    )
    for width in dict.fromkeys(weight.shape[-1] for weight in weights):
        yield Signature(weights[0].dtype, width, others)
