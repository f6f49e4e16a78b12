"""A layer-normalized LSTM (Ba, Kiros and Hinton, 2016) over the Python package.

At each step, LayerNorm acts on the input projection, the recurrent projection and the cell state.
Run this file to see that the states do not depend on the scale of the inputs.
"""

from __future__ import annotations

import dataclasses

import fusenorm
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclasses.dataclass
class Weights:
    """The gates lie in the order forget, input, output, candidate. A norm is (gain, bias)."""

    input: Floats  # (4 * hidden, inputs)
    recurrent: Floats  # (4 * hidden, hidden)
    bias: Floats  # (4 * hidden,)
    input_norm: tuple[Floats, Floats]  # (4 * hidden,)
    recurrent_norm: tuple[Floats, Floats]  # (4 * hidden,)
    cell_norm: tuple[Floats, Floats]  # (hidden,)


def random_weights(rng: np.random.Generator, inputs: int, hidden: int) -> Weights:
    def normal(*shape: int) -> Floats:
        return rng.normal(0, 0.25, shape).astype(np.float32)

    gates = 4 * hidden
    norms = ((1 + normal(size), normal(size)) for size in (gates, gates, hidden))
    return Weights(normal(gates, inputs), normal(gates, hidden), normal(gates), *norms)


def sigmoid(x: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


def lstm(inputs: Floats, w: Weights) -> Floats:
    """Maps (steps, batch, inputs) to the hidden states, (steps, batch, hidden)."""
    # The input projection does not depend on the state, so one call normalizes every step's.
    driven = fusenorm.layer_norm(inputs @ w.input.T, *w.input_norm) + w.bias
    states = np.empty((*inputs.shape[:2], w.recurrent.shape[1]), np.float32)
    hidden = cell = np.zeros(states.shape[1:], np.float32)
    for step, drive in enumerate(driven):
        gates = drive + fusenorm.layer_norm(hidden @ w.recurrent.T, *w.recurrent_norm)
        forget, admit, emit, candidate = np.split(gates, 4, axis=1)
        cell = sigmoid(forget) * cell + sigmoid(admit) * np.tanh(candidate)
        hidden = states[step] = sigmoid(emit) * np.tanh(fusenorm.layer_norm(cell, *w.cell_norm))
    return states


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    weights = random_weights(generator, inputs=32, hidden=64)
    sequence = generator.standard_normal((10, 4, 32), np.float32)
    change = np.abs(lstm(1000 * sequence, weights) - lstm(sequence, weights)).max()
    print(f"inputs 1000 times as large change the hidden states by at most {change:.1e}")
