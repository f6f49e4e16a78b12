"""Transformer checkpoints on the executor: an immutable Model, and a Session for each caller."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import os
import threading
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import in_kind_of, to_numpy
from ._padding import read_mask, refuse_padding
from ._tokenizer_files import tokenizer_pad_ids

if TYPE_CHECKING:
    from torch import Tensor

Integers: TypeAlias = "Sequence[int] | Sequence[Sequence[int]] | NDArray[np.integer[Any]]"
Mask: TypeAlias = "Integers | NDArray[Any] | Tensor"

_NO_LENGTHS = np.empty(0, np.uintp)
_NO_TYPES = np.empty(0, np.int32)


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

    def __init__(self, native: _native.Model, pad_ids: Collection[int] = ()) -> None:
        self._native = native
        self._pad_ids = (*native.pad_ids(), *pad_ids)
        self.info = ModelInfo(**native.info())

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], weights: str | None = None, *, no_fuse: bool = False
    ) -> Model:
        """Loads a Hugging Face folder: config.json and safetensors.

        `weights="q8_0"` quantizes the matrices: faster, smaller and less accurate.
        """
        native = _native.Model.load(os.fsencode(folder), weights, bool(no_fuse))
        return cls(native, tokenizer_pad_ids(Path(os.fsdecode(folder))))

    @property
    def end_ids(self) -> tuple[int, ...]:
        """The ids that end a sequence, from generation_config.json or else config.json.

        Raises OSError if they could not be read when the model loaded.
        """
        return self._native.end_ids()

    def session(self, context: int = 0, *, profile: bool = False) -> Session:
        """A session for sequences of up to `context` tokens; 0 is the model's own, up to 4096."""
        return Session(self, context, profile)

    @overload
    def forward(
        self,
        ids: Integers = ...,
        attention_mask: Mask | None = ...,
        *,
        lengths: Integers | None = ...,
        token_types: Integers | None = ...,
        input_ids: Integers = ...,
        token_type_ids: Integers | None = ...,
    ) -> NDArray[np.float32]: ...
    @overload
    def forward(
        self,
        ids: Tensor = ...,
        attention_mask: Mask | None = ...,
        *,
        lengths: Integers | None = ...,
        token_types: Tensor | None = ...,
        input_ids: Tensor = ...,
        token_type_ids: Tensor | None = ...,
    ) -> Tensor: ...
    def forward(
        self,
        ids: Any = None,
        attention_mask: Any = None,
        *,
        lengths: Any = None,
        token_types: Any = None,
        input_ids: Any = None,
        token_type_ids: Any = None,
    ) -> Any:
        """A row of logits (decoders) or of the last hidden state (encoders) for each id.

        `ids` is (tokens,) or (batch, tokens). `attention_mask` is 0 for padding, on either side:
        each sequence gives what it would alone, and rows of padding are zeros. A batch that looks
        padded needs the mask. An encoder also takes sequences of different `lengths`, laid end to
        end. `input_ids` and `token_type_ids` are a tokenizer's names for `ids` and `token_types`.
        Nothing is kept between calls.
        """
        if (ids is None) == (input_ids is None):
            raise TypeError("forward takes either ids or input_ids")
        if token_types is not None and token_type_ids is not None:
            raise TypeError("forward takes either token_types or token_type_ids")
        ids = input_ids if ids is None else ids
        tokens = _integers("ids", ids, np.int32)
        if tokens.ndim not in (1, 2) or tokens.size == 0:
            raise ValueError(f"ids has shape {tokens.shape}; it must be a sequence or a batch")
        given = token_type_ids if token_types is None else token_types
        types = None if given is None else _token_types(given, tokens)
        if token_types is None and types is not None and not (self.info.token_types or types.any()):
            types = None  # Some tokenizers give zeros even for a model without token types.

        if lengths is not None and (tokens.ndim == 2 or attention_mask is not None):
            raise ValueError("with lengths, ids must be the sequences laid end to end, unpadded")
        if attention_mask is not None:
            mask = read_mask(attention_mask, tokens.shape)
        elif tokens.ndim == 2:
            self._refuse_padding(tokens)
            mask = np.ones(tokens.shape, bool)
        else:
            counts = _integers("lengths", [tokens.size] if lengths is None else lengths)
            session = self._session_for(min(int(counts.max(initial=1)), tokens.size))
            return in_kind_of(ids, session.forward(tokens, lengths=lengths, token_types=types))
        return in_kind_of(ids, self._forward_masked(tokens, types, mask))

    def _session_for(self, longest: int) -> Session:
        return self.session(min(longest, self.info.max_positions))

    def _refuse_padding(self, batch: NDArray[np.int32]) -> None:
        end: tuple[int, ...] = ()
        with contextlib.suppress(OSError):  # Only generating depends on them.
            end = self.end_ids
        refuse_padding(batch, self._pad_ids, self._native.begin_ids(), end)

    def _forward_masked(
        self, tokens: NDArray[np.int32], types: NDArray[np.int32] | None, mask: NDArray[np.bool_]
    ) -> NDArray[np.float32]:
        shape = (*tokens.shape, self.info.output_cols)
        counts = np.atleast_2d(mask).sum(axis=1)
        counts = counts[counts != 0]
        if not counts.size:
            return np.zeros(shape, np.float32)
        session = self._session_for(int(counts.max()))
        if not self.info.causal:
            packed = session.forward(
                tokens[mask], lengths=counts, token_types=None if types is None else types[mask]
            )
            if mask.all():
                return packed.reshape(shape)
            output = np.zeros(shape, np.float32)
            output[mask] = packed
            return output

        # A decoder's session holds one sequence. These are their places in the flattened batch.
        starts = np.flatnonzero(mask)[np.cumsum(counts) - counts]
        places = [slice(start, start + count) for start, count in zip(starts, counts, strict=True)]
        flat_types = _NO_TYPES if types is None else types.ravel()
        steps = [(tokens.ravel()[at], _NO_LENGTHS, flat_types[at], False) for at in places]
        for step in steps:
            session._native.check(*step)
        rows = np.zeros((tokens.size, shape[-1]), np.float32)
        for step, at in zip(steps, places, strict=True):
            session.reset()
            session._native.step(*step, True, rows[at].ravel())
        return rows.reshape(shape)


class Session:
    """One caller's working memory and KV cache. Calls from several threads take turns."""

    def __init__(self, model: Model, context: int = 0, profile: bool = False) -> None:
        self._info, self._next_token = model.info, model._native.next_token
        self._native = _native.Session(model._native, context, bool(profile))
        self._lock = threading.RLock()  # A signal handler may run within a step.
        # The last token generated. It is part of the sequence, and is run when more follows.
        self._pending: NDArray[np.int32] | None = None
        self._ids = np.empty(0, np.int32)  # Those that have run, and perhaps forgotten ones after.

    @property
    def context(self) -> int:
        """The most tokens in a sequence."""
        with self._lock:
            return self._native.context()

    @property
    def position(self) -> int:
        """Tokens in the sequence: all that were given or generated."""
        with self._lock:
            return self._native.position() + (self._pending is not None)

    def truncate(self, position: int) -> None:
        """Keeps the first `position` tokens and forgets the rest, without running anything."""
        position = operator.index(position)
        with self._lock:
            if not 0 <= position <= self.position:
                raise ValueError(f"position is {position}; it must be from 0 to {self.position}")
            if position < self.position:
                self._native.truncate(position)
                self._pending = None

    def reset(self) -> None:
        """Forgets the sequence and the profile."""
        with self._lock:
            self._native.reset()
            self._pending = None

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

        With `last_only`, a decoder returns the last token's row alone, as (vocabulary,). Any
        exception, KeyboardInterrupt included, leaves the session as it was.
        """
        tokens = _integers("ids", ids, np.int32)
        if tokens.ndim != 1 or tokens.size == 0:
            raise ValueError(f"ids has shape {tokens.shape}; it must be a sequence of one or more")
        counts = _integers("lengths", () if lengths is None else lengths)
        if lengths is not None and (counts.ndim != 1 or counts.size == 0):
            raise ValueError(f"lengths has shape {counts.shape}; it must have one per sequence")
        types = _NO_TYPES if token_types is None else _token_types(token_types, tokens)
        with self._all_or_nothing():
            if self._pending is not None:
                self._run_pending(self._pending)
            return in_kind_of(ids, self._run(tokens, counts, types, bool(last_only)))

    def generate(
        self, ids: Integers | Tensor, n: int, *, stop: Collection[int] = ()
    ) -> Iterator[int]:
        """Appends `ids`, then yields up to `n` greedy tokens, ending after any that is in `stop`.

        They follow the folder's generation_config.json, as transformers' do without sampling.
        Nothing runs until it is iterated. Each token joins the sequence as it is yielded, so a
        later call continues from the whole history.
        """
        if not self._info.causal:
            raise ValueError(f"a {self._info.family} model is an encoder, and cannot generate")
        if n <= 0:
            self.forward(ids, last_only=True)
        last = None
        for generated in range(n):
            with self._all_or_nothing():
                if last is None:
                    logits = self.forward(to_numpy(ids), last_only=True)
                elif last is self._pending:
                    logits = self._run_pending(last)
                else:
                    raise RuntimeError("the session's sequence changed while it was generating")
                token = self._next_token(logits, self._ids[: self.position], generated)
                last = self._pending = np.array([token], np.int32)
            yield token
            if token in stop:
                return

    @contextlib.contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        with self._lock:
            cached, pending = self._native.position(), self._pending
            try:
                yield
            except BaseException:
                self._native.truncate(cached)
                self._pending = pending
                raise

    def _run(
        self,
        tokens: NDArray[np.int32],
        lengths: NDArray[np.uintp],
        types: NDArray[np.int32],
        last_only: bool,
    ) -> NDArray[np.float32]:
        self._native.check(tokens, lengths, types, last_only)  # Before the output is allocated.
        self._ids = np.concatenate([self._ids[: self._native.position()], tokens])
        cols = self._info.output_cols
        output = np.empty(cols if last_only else (tokens.size, cols), np.float32)
        self._native.step(tokens, lengths, types, last_only, self._info.causal, output.reshape(-1))
        return output

    def _run_pending(self, pending: NDArray[np.int32]) -> NDArray[np.float32]:
        self._pending = None
        return self._run(pending, _NO_LENGTHS, _NO_TYPES, last_only=True)


def _integers(name: str, values: Any, dtype: Any = np.uintp) -> NDArray[Any]:
    try:
        array = to_numpy(values)
    except ValueError as error:
        raise ValueError(
            f"{name} is ragged; an encoder takes sequences of different lengths laid end to end, "
            "with lengths=, and any model takes them padded, with attention_mask="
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
