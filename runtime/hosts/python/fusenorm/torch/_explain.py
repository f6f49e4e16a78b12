"""Finds the instructions that give a tensor, from the values that it is known to come from."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ._known_code import UnfitError
from ._program import ACTIVATIONS, Builder, Instruction, Kind, matrix_of

ANGLES = -1  # As a source. The other negative ones explain nothing.


class Known(NamedTuple):
    """A row for each token: a value of the program, or else a linear layer's outputs for one.

    Such a layer gets its instruction once its use shows which of its outputs are wanted, and how.
    """

    rows: Tensor
    value: int
    linear: nn.Module | None = None
    first: int = 0


Candidate = tuple[Tensor, Callable[[], int]]
"""Rows, and a function that adds the instructions that give them."""


def are_close(ours: Tensor, theirs: Tensor) -> bool:
    """Closely enough to tell GELU from its approximations."""
    return ours.shape == theirs.shape and torch.allclose(ours, theirs, rtol=1e-5, atol=1e-5)


class Explainer:
    def __init__(self, x: Tensor, angles: tuple[Tensor, Tensor] | None) -> None:
        self.builder = Builder(x.shape[-1])
        self.known = [Known(x.flatten(0, 1).clone(), 0)]
        self._angles = angles and [
            each.flatten(0, 1)[:, None, : each.shape[-1] // 2] for each in angles
        ]

    def explain(
        self, rows: Tensor, sources: frozenset[int], head_dim: int, scaled: bool = False
    ) -> tuple[int, float] | None:
        """The value that the rows are, and a factor on it, which is 1 unless `scaled`."""
        for expected, add_instructions in self._candidates(sources, rows.shape[1], head_dim):
            factor = (
                float((rows * expected).double().sum() / expected.double().square().sum())
                if scaled
                else 1
            )
            if are_close(expected * factor, rows):
                return add_instructions(), factor
        return None

    def _parts(self, known: Known, width: int) -> list[Known]:
        """A layer's outputs may be a gate's and another's, or the queries, keys and values."""
        whole = known.rows.shape[1]
        if known.linear is None:
            return [known] if whole == width else []
        firsts = sorted(
            first for first in {0, whole - 2 * width, whole - width} if 0 <= first <= whole - width
        )
        return [
            known._replace(rows=known.rows[:, first : first + width], first=first)
            for first in firsts
        ]

    def _value(self, part: Known, activation: int = 0, gate: Known | None = None) -> int:
        if part.linear is None:
            return part.value
        gates = None if gate is None or gate.linear is None else matrix_of(gate.linear, gate.first)
        instruction = Instruction(
            Kind.LINEAR,
            part.value,
            own=matrix_of(part.linear, part.first),
            gate=gates,
            activation=activation,
        )
        return self.builder.add(instruction, part.rows.shape[1])

    def _sum(self, parts: tuple[Known, ...]) -> int:
        return functools.reduce(
            lambda a, b: self.builder.add(Instruction(Kind.ADD, a, b)),
            [self._value(each) for each in parts],
        )

    def _rope(self, part: Known, head_dim: int, interleaved: bool) -> int:
        return self.builder.add(
            Instruction(Kind.ROPE, self._value(part), head_dim=head_dim, interleaved=interleaved)
        )

    def _rotated(self, rows: Tensor, head_dim: int, interleaved: bool) -> Tensor:
        assert self._angles
        cos, sin = self._angles
        pairs, heads = cos.shape[-1], torch.unflatten(rows, 1, (-1, head_dim))
        firsts, seconds = (
            (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2))
            if interleaved
            else (slice(pairs), slice(pairs, 2 * pairs))
        )
        a, b, rotated = heads[..., firsts], heads[..., seconds], heads.clone()
        rotated[..., firsts], rotated[..., seconds] = a * cos - b * sin, b * cos + a * sin
        return rotated.flatten(1)

    def _candidates(
        self, sources: frozenset[int], width: int, head_dim: int
    ) -> Iterator[Candidate]:
        if min(sources) < ANGLES or sources == {ANGLES}:
            raise UnfitError("it computes with its other arguments")
        parts = [self._parts(self.known[source], width) for source in sorted(sources - {ANGLES})]
        if ANGLES in sources:
            for part, interleaved in itertools.product(parts[0], (False, True)):
                yield (
                    self._rotated(part.rows, head_dim, interleaved),
                    functools.partial(self._rope, part, head_dim, interleaved),
                )
            return
        for terms in itertools.product(*parts):
            yield (
                torch.stack([each.rows for each in terms]).sum(0),
                functools.partial(self._sum, terms),
            )
        outputs = [part for each in parts for part in each if part.linear is not None]
        for gate, (number, function) in itertools.product(outputs, ACTIVATIONS.items()):
            activated = function(gate.rows)
            yield activated, functools.partial(self._value, gate, number)
            for up in outputs:
                if up is not gate and up.value == gate.value:
                    yield activated * up.rows, functools.partial(self._value, up, number, gate)
