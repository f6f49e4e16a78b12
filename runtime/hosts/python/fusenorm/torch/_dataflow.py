"""Follows which values each tensor comes from, and refuses ops that a probe cannot vouch for."""

import contextlib
from collections.abc import Iterator
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from ._known_code import UnfitError

# These move values or are smooth, so a probe shows all that they do. A clamp might not show.
_OPS = frozenset(
    [
        "view",
        "reshape",
        "transpose",
        "permute",
        "contiguous",
        "flatten",
        "unflatten",
        "unsqueeze",
        "squeeze",
        "chunk",
        "split",
        "unbind",
        "getitem",
        "cat",
        "stack",
        "expand",
        "repeat_interleave",
        "to",
        "float",
        "type_as",
        "clone",
        "dropout",
        "add",
        "radd",
        "iadd",
        "sub",
        "rsub",
        "mul",
        "rmul",
        "imul",
        "div",
        "truediv",
        "neg",
        "pow",
        "tanh",
        "erf",
        "sigmoid",
        "gelu",
        "silu",
        "relu",
        "get",
        "size",
        "dim",
        "len",
    ]
)


class Dataflow(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._sources: dict[int, tuple[Tensor, frozenset[int]]] = {}
        self._paused = False

    def mark(self, tensor: Tensor, *sources: int) -> Tensor:
        self._sources[id(tensor)] = tensor, frozenset(sources)
        return tensor

    def sources_of(self, tensor: Any) -> frozenset[int]:
        if id(tensor) not in self._sources:
            raise UnfitError("it uses a tensor of its own")
        return self._sources[id(tensor)][1]

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._paused = True
        yield
        self._paused = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tensors = (
            []
            if self._paused
            else [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        )
        if not any(id(each) in self._sources for each in tensors):
            return func(*args, **kwargs or {})
        if (name := func.__name__.strip("_")) not in _OPS:
            raise UnfitError(f"it calls {name}")
        result = func(*args, **kwargs or {})
        # The other tensor of these gives only its dtype.
        sources = frozenset().union(
            *map(self.sources_of, tensors[:1] if name in ("to", "type_as") else tensors)
        )
        for each in tree_leaves(result):
            if isinstance(each, Tensor):
                self.mark(each, *sources)
        return result
