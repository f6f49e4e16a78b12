"""The instructions of a program, which native/program.h runs."""

import enum
import functools
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional

from .. import _native
from .._product import ACTIVATION_NUMBERS

ACTIVATIONS: dict[int, Any] = {
    ACTIVATION_NUMBERS["gelu"]: functional.gelu,
    ACTIVATION_NUMBERS["gelu_tanh"]: functools.partial(functional.gelu, approximate="tanh"),
    ACTIVATION_NUMBERS["quick_gelu"]: lambda x: x * torch.sigmoid(1.702 * x),
    ACTIVATION_NUMBERS["silu"]: functional.silu,
    ACTIVATION_NUMBERS["relu"]: functional.relu,
}
NO_VALUE = -1


class Kind(enum.IntEnum):
    LINEAR = 0
    LAYER_NORM = 1
    RMS_NORM = 2
    ADD = 3
    ROPE = 4
    ATTENTION = 5


class Parameters(NamedTuple):
    holder: dict[str, Any]
    """A module's `_parameters`, in which the next two are names or None."""
    weight: str | None = "weight"
    bias: str | None = "bias"
    copy: _native.QuantizedCopy | None = None
    rows: int = 0
    """Of a matrix. An instruction takes some of them, from `first` on."""
    first: int = 0


class Instruction(NamedTuple):
    kind: Kind
    x: int
    second: int = NO_VALUE
    """An addend, a norm's residual, or attention's keys."""
    third: int = NO_VALUE
    """Where a norm's sum goes, or attention's values."""
    own: Parameters | None = None
    gate: Parameters | None = None
    activation: int = 0
    head_dim: int = 0
    """Or the width that a norm has."""
    eps: float = 0.0
    offset: float = 0.0
    scale: float = 0.0
    cap: float = 0.0
    interleaved: bool = False
    causal: bool = False
    result: int = NO_VALUE


class Program(NamedTuple):
    native: _native.Program
    width: int
    """Of its result."""
    attends: bool
    cached: tuple[int, int, int] | None = None
    """The index of the cache's layer that it extends, with its heads and their width."""
    nones: int | None = None
    """If its module returns a tuple, how many None follow the result."""


class Builder:
    """Values are numbered from 0, the input."""

    def __init__(self, width: int) -> None:
        self.widths = [width]
        self.instructions: list[Instruction] = []

    def add(self, instruction: Instruction, width: int | None = None) -> int:
        """Returns its result, which by default is as wide as its x."""
        self.instructions.append(instruction._replace(result=len(self.widths)))
        self.widths.append(width or self.widths[instruction.x])
        return len(self.widths) - 1

    def finish(self) -> Program:
        instructions = self._fused()
        last_read = {
            value: i
            for i, instruction in enumerate(instructions)
            for value in (instruction.x, instruction.second, instruction.third)
        }
        slots, holders = [0] * len(self.widths), [0]
        for i, instruction in enumerate(instructions):
            sums = (
                [instruction.third]
                if instruction.kind != Kind.ATTENTION and instruction.third != NO_VALUE
                else []
            )
            for value in (*sums, instruction.result):
                last_read.setdefault(value, i)
                free = [
                    slot
                    for slot, held in enumerate(holders)
                    if last_read.get(held, -1) < i and self.widths[held] == self.widths[value]
                ]
                slots[value] = free[0] if free else len(holders)
                holders[slots[value] : slots[value] + 1] = [value]
        attends = any(instruction.kind == Kind.ATTENTION for instruction in instructions)
        return Program(_native.Program(instructions, self.widths, slots), self.widths[-1], attends)

    def _fused(self) -> list[Instruction]:
        """A norm takes in the add just before it."""
        instructions: list[Instruction] = []
        for i, instruction in enumerate(self.instructions):
            if (
                instruction.kind in (Kind.LAYER_NORM, Kind.RMS_NORM)
                and instructions
                and instructions[-1].kind == Kind.ADD
                and instructions[-1].result == instruction.x
            ):
                add = instructions.pop()
                wanted = any(
                    add.result in (each.x, each.second, each.third)
                    for each in self.instructions[i + 1 :]
                )
                instructions.append(
                    instruction._replace(
                        x=add.x, second=add.second, third=add.result if wanted else NO_VALUE
                    )
                )
            else:
                instructions.append(instruction)
        return instructions


def matrix_of(linear: nn.Module, first: int = 0) -> Parameters:
    """With the quantized copy of a swapped nn.Linear, if it has one."""
    copy = linear.quantized_copy() if hasattr(linear, "quantized_copy") else None  # type: ignore[operator]
    return Parameters(linear._parameters, copy=copy, rows=len(linear.weight), first=first)  # type: ignore[arg-type]
