"""One call in place of a loop over layers. It takes the call that the first of them would."""

import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ._blocks import Blocks, UnfitError, batch_first, pack
from ._families import Family
from ._watch import Watch, is_hooked


class Stack:
    """Keeps an encoder's packed blocks in step with its layers."""

    def __init__(self, family: Family, weights: str | None, skip_padding: bool) -> None:
        self.family, self.weights, self.skip_padding = family, weights, skip_padding
        self._lock = threading.Lock()
        self._watch: Watch | None = None
        self._blocks: Blocks | None = None

    def pack(self, layers: Any) -> None:
        """Raises UnfitError, after which the layers run until they change."""
        self._blocks = self._watch = None
        if not isinstance(layers, nn.ModuleList) or not layers:
            raise UnfitError("it has no list of layers")
        watch = Watch(layers)
        if is_hooked(watch.modules):
            raise UnfitError("it has a forward hook")
        try:
            blocks = pack(self.family, list(layers), self.weights)
        except UnfitError:
            self._watch = watch
            raise
        watch.remember_values()
        self._watch, self._blocks = watch, blocks

    def run(self, layers: Any, *arguments: Any, **keywords: Any) -> Tensor | None:
        """What the layers would give in turn, or None if this call needs them."""
        x, mask, others = self.family.read_call(*arguments, **keywords)
        if any(each is not None and each is not False for each in others.values()):
            return None
        if type(x) is not Tensor or not x.is_cpu or x.dtype is not torch.float32 or not x.numel():
            return None
        blocks = self._current_blocks(layers, x)
        if blocks is None or x.size(-1) != blocks.hidden or x.dim() not in (2, 3):
            return None
        if x.is_nested:
            return _run_nested(blocks, x) if mask is None else None
        if x.dim() == 2:
            y = self._run_padded(blocks, x[None], None if mask is None else mask[None])
            return None if y is None else y[0]
        if batch_first(self.family, layers[0]):
            return self._run_padded(blocks, x, mask)
        y = self._run_padded(blocks, x.transpose(0, 1), mask)
        return None if y is None else y.transpose(0, 1).contiguous()

    def _current_blocks(self, layers: Any, x: Tensor) -> Blocks | None:
        with self._lock:
            watch = self._watch
            if (
                watch is not None
                and not _are_needed(watch.modules, [x, *watch.parameters])
                and not watch.changed(layers, x.numel() // x.size(-1))
            ):
                return self._blocks
            modules = [module for layer in layers for module in layer.modules()]
            if _are_needed(modules, [x, *layers.parameters()]):
                return None
            try:
                self.pack(layers)
            except UnfitError:
                return None
            return self._blocks

    def _run_padded(self, blocks: Blocks, x: Tensor, mask: Any) -> Tensor | None:
        batch, tokens, hidden = x.shape
        rows, lengths = x.detach().reshape(-1, hidden).contiguous(), [tokens] * batch
        if mask is None:
            return blocks(rows, lengths, lengths).view(x.shape)
        kept = _kept_tokens(mask, batch, tokens)
        if kept is None or 0 in (unpadded := kept.sum(1).tolist()):
            return None
        if self.skip_padding:
            order, lengths = kept.flatten().nonzero()[:, 0], unpadded
        elif not (kept[:, 1:] > kept[:, :-1]).any():
            return blocks(rows, lengths, unpadded).view(x.shape)
        else:
            # Blocks know no positions, so padding from anywhere can move to its sequence's end.
            starts = torch.arange(0, batch * tokens, tokens, device="cpu")
            order = ((~kept).argsort(dim=1, stable=True) + starts[:, None]).flatten()
        result = blocks(rows.index_select(0, order), lengths, unpadded)
        return torch.zeros_like(rows).index_copy_(0, order, result).view(x.shape)


def _are_needed(modules: list[nn.Module], tensors: list[Tensor]) -> bool:
    """Whether the host's own modules have to run, for now."""
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        return True
    return any(module.training for module in modules) or is_hooked(modules)


def _run_nested(blocks: Blocks, x: Tensor) -> Tensor | None:
    """nn.TransformerEncoder's fast path has dropped the padding."""
    sequences = x.unbind()
    lengths = [len(each) for each in sequences]
    if x.layout is not torch.strided or 0 in lengths:
        return None
    result = blocks(torch.cat(sequences), lengths, lengths)
    return torch.nested.as_nested_tensor(list(torch.split(result, lengths)))


def _kept_tokens(mask: Any, batch: int, tokens: int) -> Tensor | None:
    """[batch, tokens] of bool, if the mask does nothing but hide the same keys from every query."""
    if type(mask) is not Tensor or not mask.is_cpu or mask.requires_grad or mask.dim() != 4:
        return None
    samples, heads, queries, keys = mask.shape
    if samples not in (1, batch) or heads != 1 or queries not in (1, tokens) or keys != tokens:
        return None
    first = mask[:, :, :1]
    if mask.stride(2) != 0 and not torch.equal(mask, first.expand_as(mask)):
        return None
    first = first[:, 0, 0].expand(batch, tokens)
    if mask.dtype is torch.bool:
        return first
    if mask.dtype is not torch.float32:
        return None
    kept = first == 0
    return kept if (kept | (first <= torch.finfo(mask.dtype).min)).all() else None


class OneLayer:
    """Stands for an encoder's list of layers within its forward, whose loop then runs once."""

    def __init__(self, stack: Stack, layers: Any) -> None:
        self._stack, self._layers = stack, layers

    def __iter__(self) -> Iterator[Any]:
        yield self._run

    def __getitem__(self, index: int) -> Any:
        return self._layers[index]

    def __len__(self) -> int:
        return len(self._layers)

    def _run(self, x: Any, *arguments: Any, **keywords: Any) -> Any:
        y = self._stack.run(self._layers, x, *arguments, **keywords)
        if y is not None:
            return y
        for layer in self._layers:
            x = layer(x, *arguments, **keywords)
        return x
