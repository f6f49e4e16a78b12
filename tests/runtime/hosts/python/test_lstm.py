"""The LSTM example against the equations of Ba, Kiros and Hinton (2016), in float64."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLE = Path(__file__).parents[4] / "runtime/hosts/examples/lstm.py"


def paper(inputs, w):
    """One sequence. The paper has no epsilon, but needs one for the first, all-zero state."""

    def ln(z, alpha, beta):
        return (z - z.mean()) / np.sqrt(z.var() + 1e-5) * alpha + beta

    def sigma(z):
        return 1 / (1 + np.exp(-z))

    h = c = np.zeros(w.recurrent.shape[1])
    for x in inputs.astype(np.float64):
        gates = ln(w.recurrent @ h, *w.recurrent_norm) + ln(w.input @ x, *w.input_norm) + w.bias
        f, i, o, g = gates.reshape(4, -1)
        c = sigma(f) * c + sigma(i) * np.tanh(g)
        h = sigma(o) * np.tanh(ln(c, *w.cell_norm))
        yield h


def test_hidden_states_follow_the_papers_equations():
    example = runpy.run_path(str(EXAMPLE))
    rng = np.random.default_rng(1)
    weights = example["random_weights"](rng, inputs=13, hidden=21)
    inputs = rng.standard_normal((12, 3, 13), np.float32)
    states = example["lstm"](inputs, weights)
    assert states.dtype == np.float32
    for sample in range(3):
        expected = list(paper(inputs[:, sample], weights))
        np.testing.assert_allclose(states[:, sample], expected, rtol=0, atol=2e-5)


def test_the_example_shows_invariance_to_the_inputs_scale():
    printed = subprocess.check_output([sys.executable, EXAMPLE], text=True)
    assert float(printed.split()[-1]) < 1e-3
