"""Decodes tokens as they arrive."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

_INVALID = "\ufffd"  # What bytes that are not, or not yet, a character decode to.


def pieces(
    decode: Callable[[list[int]], str], prompt: list[int], tokens: Iterable[int]
) -> Iterator[str]:
    """The text that `tokens` add to `prompt`, each piece as soon as no later token can change it.

    tokenizers' DecodeStream cannot be flushed, and raises when a stray byte changes earlier text.
    """
    shown = prompt
    held: list[int] = []
    for token in tokens:
        held.append(token)
        piece = _added(decode, shown, held)
        if piece and not piece.endswith(_INVALID):
            yield piece
            shown, held = held, []
    if held and (piece := _added(decode, shown, held)):
        yield piece


def _added(decode: Callable[[list[int]], str], shown: list[int], held: list[int]) -> str:
    # A word's leading space appears only after other tokens. But byte fallback spoils a whole run
    # of bytes for one bad one, those already shown included, so such bytes are decoded alone.
    before, both, alone = decode(shown), decode(shown + held), decode(held)
    if alone.startswith(_INVALID) or not both.startswith(before):
        return alone
    return both[len(before) :]
