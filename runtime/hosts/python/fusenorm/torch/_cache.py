"""Extends transformers' DynamicCache without copying it for each token.

Layers that are alike share one tensor with room to spare. Their keys and values are views of it.
"""

import operator
import sys
import weakref
from typing import Any, NamedTuple

from torch import Tensor

from ._known_code import is_known


class _Room(NamedTuple):
    memory: Tensor
    """[keys and values of each layer, batch, heads, tokens, head_dim]"""
    end: int
    views: tuple[Tensor, ...]
    """What the layers hold, unless something has cropped or reordered them since."""


_rooms: "weakref.WeakKeyDictionary[Any, _Room]" = weakref.WeakKeyDictionary()  # By the first layer.


class Extension:
    """Room for x's tokens in some layers that are alike. They change only by `commit`."""

    def __init__(self, layers: list[Any], room: _Room, past: int, tokens: int) -> None:
        self._layers, self._tokens = layers, tokens
        self._window = getattr(layers[0], "sliding_window", 0)
        end = room.end + tokens
        seen = min(past, self._window - 1) if self._window else past
        self.views = room.memory[..., room.end - seen : end, :].unbind()
        kept = past + tokens
        if self._window and not layers[0].record_past:
            kept = min(kept, self._window - 1)
        self._room = _Room(
            room.memory,
            end,
            self.views if kept == seen + tokens else room.memory[..., end - kept : end, :].unbind(),
        )

    def commit(self) -> None:
        views = self._room.views
        for layer, keys, values in zip(self._layers, views[::2], views[1::2], strict=True):
            if not layer.is_initialized:
                layer.lazy_initialization(keys, values)
            layer.keys, layer.values = keys, values
            if self._window:
                layer.cumulative_length += self._tokens
        _rooms[self._layers[0]] = self._room


def _extension(layers: list[Any], x: Tensor, heads: int, head_dim: int) -> Extension | None:
    batch, tokens, _ = x.shape
    held = [each for layer in layers for each in (layer.keys, layer.values)]
    room = _rooms.get(layers[0])
    if room and len(held) == len(room.views) and all(map(operator.is_, held, room.views)):
        memory = room.memory
        if (memory.dtype, memory.shape[1]) == (
            x.dtype,
            batch,
        ) and room.end + tokens <= memory.shape[3]:
            return Extension(layers, room, held[0].shape[2], tokens)
    held = [each for each in held if each is not None and each.numel()]
    past = held[0].shape[-2] if held else 0
    if len(held) not in (0, 2 * len(layers)) or not all(
        type(each) is Tensor
        and each.is_cpu
        and not each.requires_grad
        and (each.dtype, each.shape) == (x.dtype, (batch, heads, past, head_dim))
        for each in held
    ):
        return None
    spare = max(64, past // 4) if past else 0  # Many a first call has no second.
    memory = x.new_empty(2 * len(layers), batch, heads, past + tokens + spare, head_dim)
    for place, each in zip(memory[..., :past, :], held, strict=False):
        place.copy_(each)
    return Extension(layers, _Room(memory, past, ()), past, tokens)


def extend(cache: Any, wanted: list[Any], x: Tensor) -> tuple[list[Any], list[Extension]] | None:
    """`wanted` has each program's `cached`. Returns their keys and values, and what to commit."""
    theirs = sys.modules["transformers.cache_utils"]
    if (
        type(cache) is not theirs.DynamicCache
        or cache.offloading
        or "update" in vars(cache)
        or not is_known(type(cache).update)
    ):
        return None
    indices = [each[0] for each in wanted if each]
    while cache.layer_class_to_replicate and len(cache.layers) <= max(indices):
        cache.layers.append(cache.layer_class_to_replicate())
    if len(set(indices)) < len(indices) or max(indices) >= len(cache.layers):
        return None
    alike: dict[Any, list[int]] = {}
    for i, each in enumerate(wanted):
        if each:
            layer = cache.layers[each[0]]
            state = vars(layer)
            alike.setdefault(
                (
                    type(layer),
                    "update" in state,
                    state.get("sliding_window"),
                    state.get("record_past"),
                    *each[1:],
                ),
                [],
            ).append(i)
    views: list[Any] = [(None, None)] * len(wanted)
    extensions = []
    for (kind, replaced, window, _, heads, head_dim), members in alike.items():
        if (
            kind not in (theirs.DynamicLayer, theirs.DynamicSlidingWindowLayer)
            or replaced
            or not is_known(kind.update)
            or window == 1
        ):
            return None
        if not (
            extension := _extension(
                [cache.layers[wanted[i][0]] for i in members], x, heads, head_dim
            )
        ):
            return None
        extensions.append(extension)
        for place, i in enumerate(members):
            views[i] = extension.views[2 * place : 2 * place + 2]
    return views, extensions
