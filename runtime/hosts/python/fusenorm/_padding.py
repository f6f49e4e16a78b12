"""Which ids of a tokenizer's batch are tokens, and which are padding."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import to_numpy


def read_mask(attention_mask: Any, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """True for tokens. Each row's tokens are consecutive."""
    values = to_numpy(attention_mask)
    if values.shape != shape:
        raise ValueError(f"attention_mask has shape {values.shape}; ids has {shape}")
    mask: NDArray[np.bool_] = values == 1
    if (other := values[~mask & (values != 0)]).size:
        raise ValueError(
            f"attention_mask has the value {other[0]}; it must be 1 for a token and 0 for padding"
        )
    edges = np.diff(np.atleast_2d(mask), prepend=False, append=False).sum(axis=1)
    if (edges > 2).any():
        raise ValueError(
            f"row {(edges > 2).argmax()} of attention_mask has a 0 between tokens; "
            "padding must come before or after them"
        )
    return mask


def refuse_padding(
    batch: NDArray[np.int32], pad: Collection[int], begin: Collection[int], end: Collection[int]
) -> None:
    """Raises if a batch that came without a mask looks padded, given the ids of each role.

    End ids are suspects too, since a tokenizer without a pad token is usually given one of them.
    """
    for token in (*pad, *end):
        for side, edge, markers in (
            ("begins", batch[:, :2], begin),
            ("ends", batch[:, :-3:-1], end),
        ):
            padded = edge[:, 0] == token
            # Padding evens out rows, so one such token on every row is the text's own marker. A
            # text may also just end in an end id. In those cases it takes two to show padding.
            on_every_row = padded.all() and (token in markers or token not in pad)
            if on_every_row or (side == "ends" and token not in pad):
                padded &= (edge[:, 1:] == token).any(axis=1)
            if padded.any():
                role = "the pad token" if token in pad else "the end token, often the pad token"
                raise ValueError(
                    f"row {padded.argmax()} of ids {side} with {token}, {role}; pass the "
                    "tokenizer's attention_mask=, or a mask of ones if nothing is padding"
                )
