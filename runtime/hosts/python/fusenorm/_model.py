"""Transformer checkpoints on the executor: an immutable Model, and a Session for each caller."""

from __future__ import annotations

import dataclasses
import os
import threading
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import in_kind_of, to_numpy

if TYPE_CHECKING:
    from torch import Tensor

Integers: TypeAlias = "Sequence[int] | Sequence[Sequence[int]] | NDArray[np.integer[Any]]"


@dataclasses.dataclass(frozen=True)
class ModelInfo:
    """The fields of fusenorm_model_info."""

    family: str
    causal: bool
    layers: int
    hidden: int
    vocabulary: int
    token_types: int
    output_cols: int
    max_positions: int
    weight_bytes: int
    graph: str = dataclasses.field(repr=False)


class Model:
    """A loaded checkpoint. Any number of threads may share one."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        self.info = ModelInfo(**native.info())

    @classmethod
    def load(cls, folder: str | os.PathLike[str], *, no_fuse: bool = False) -> Model:
        """Loads a Hugging Face folder: config.json and safetensors."""
        return cls(_native.Model.load(os.fsencode(folder), bool(no_fuse)))

    def session(self, context: int = 0, *, profile: bool = False) -> Session:
        """A session for sequences of up to `context` tokens; 0 is the model's own, up to 4096."""
        return Session(self, context, profile)

    @overload
    def forward(
        self, ids: Integers, *, lengths: Integers | None = ..., token_types: Integers | None = ...
    ) -> NDArray[np.float32]: ...
    @overload
    def forward(
        self, ids: Tensor, *, lengths: Integers | None = ..., token_types: Tensor | None = ...
    ) -> Tensor: ...
    def forward(self, ids: Any, *, lengths: Any = None, token_types: Any = None) -> Any:
        """A row of logits (decoders) or of the last hidden state (encoders) for each id.

        `ids` is (tokens,) or (batch, tokens). An encoder also takes sequences of different
        `lengths`, laid end to end. Nothing is kept between calls.
        """
        tokens = _integers("ids", ids, np.int32)
        if tokens.ndim not in (1, 2) or tokens.size == 0:
            raise ValueError(f"ids has shape {tokens.shape}; it must be a sequence or a batch")
        if lengths is not None and tokens.ndim == 2:
            raise ValueError("with lengths, ids must be the sequences laid end to end")
        longest = (
            tokens.shape[-1] if lengths is None else _integers("lengths", lengths).max(initial=1)
        )
        session = self.session(min(int(longest), tokens.size, self.info.max_positions))
        if tokens.ndim == 1:
            return session.forward(ids, lengths=lengths, token_types=token_types)

        types = None if token_types is None else _token_types(token_types, tokens)
        output = np.empty((*tokens.shape, self.info.output_cols), np.float32)
        for row, sequence in enumerate(tokens):
            session.reset()
            output[row] = session.forward(
                sequence, token_types=None if types is None else types[row]
            )
        return in_kind_of(ids, output)


class Session:
    """One caller's working memory and KV cache. Calls from several threads take turns."""

    def __init__(self, model: Model, context: int = 0, profile: bool = False) -> None:
        self._info = model.info
        self._native = _native.Session(model._native, context, bool(profile))
        self._lock = threading.Lock()

    @property
    def context(self) -> int:
        """The most tokens in a sequence."""
        with self._lock:
            return self._native.context()

    @property
    def position(self) -> int:
        """Tokens in the KV cache."""
        with self._lock:
            return self._native.position()

    def reset(self) -> None:
        """Forgets the sequence and the profile."""
        with self._lock:
            self._native.reset()

    def profile(self) -> dict[str, float]:
        """Seconds by op, if the session was created with `profile`."""
        with self._lock:
            return self._native.profile()

    @overload
    def forward(
        self,
        ids: Integers,
        *,
        last_only: bool = ...,
        lengths: Integers | None = ...,
        token_types: Integers | None = ...,
    ) -> NDArray[np.float32]: ...
    @overload
    def forward(
        self,
        ids: Tensor,
        *,
        last_only: bool = ...,
        lengths: Integers | None = ...,
        token_types: Tensor | None = ...,
    ) -> Tensor: ...
    def forward(
        self, ids: Any, *, last_only: bool = False, lengths: Any = None, token_types: Any = None
    ) -> Any:
        """As Model.forward for one sequence, which a decoder appends to those before.

        With `last_only`, a decoder returns the last token's row alone, as (vocabulary,).
        """
        tokens = _integers("ids", ids, np.int32)
        if tokens.ndim != 1 or tokens.size == 0:
            raise ValueError(f"ids has shape {tokens.shape}; it must be a sequence of one or more")
        counts = _integers("lengths", () if lengths is None else lengths)
        if lengths is not None and (counts.ndim != 1 or counts.size == 0):
            raise ValueError(f"lengths has shape {counts.shape}; it must have one per sequence")
        types = np.empty(0, np.int32) if token_types is None else _token_types(token_types, tokens)
        cols = self._info.output_cols
        output = np.empty(cols if last_only else (tokens.size, cols), np.float32)
        with self._lock:
            self._native.step(tokens, counts, types, bool(last_only), output.reshape(-1))
        return in_kind_of(ids, output)

    def generate(
        self, ids: Integers | Tensor, n: int, *, stop: Collection[int] = ()
    ) -> Iterator[int]:
        """Appends `ids`, then yields up to `n` greedy tokens, ending after any that is in `stop`.

        Nothing runs until it is iterated. The last token yielded is not yet in the KV cache.
        """
        if not self._info.causal:
            raise ValueError(f"a {self._info.family} model is an encoder, and cannot generate")
        logits = self.forward(to_numpy(ids), last_only=True)
        for count in range(1, n + 1):
            token = int(logits.argmax())
            if np.isnan(logits[token]):  # argmax prefers NaN to any number.
                raise ValueError("the model's logits hold NaN; its weights may be damaged")
            yield token
            if token in stop or count == n:
                return
            logits = self.forward([token], last_only=True)


def _integers(name: str, values: Any, dtype: Any = np.uintp) -> NDArray[Any]:
    try:
        array = to_numpy(values)
    except ValueError as error:
        raise ValueError(
            f"{name} is ragged; an encoder takes sequences of different lengths laid end to end, "
            "with lengths=, and a decoder takes them one at a time"
        ) from error
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} has dtype {array.dtype}; it must be integers")
    for extreme in (array.min(initial=0), array.max(initial=0)):
        if not 0 <= int(extreme) <= np.iinfo(dtype).max:
            raise ValueError(f"{name} has the value {extreme}, which is out of range")
    return np.array(array, dtype, order="C")


def _token_types(values: Any, tokens: NDArray[np.int32]) -> NDArray[np.int32]:
    types = _integers("token_types", values, np.int32)
    if types.shape != tokens.shape:
        raise ValueError(f"token_types has shape {types.shape}; ids has {tokens.shape}")
    return types
