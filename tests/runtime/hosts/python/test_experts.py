"""A mixture's product from Python, against torch in float64."""

import gguf
import numpy as np
import pytest
import torch
from fusenorm import PackedMatrix, product

IDS = torch.tensor([[4, 0], [1, 4], [4, 4], [2, 0], [0, 1]])


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def linear(x, weights, bias):
    return (weights[IDS].double() @ x.double()[..., None])[..., 0] + bias[IDS]


@pytest.mark.parametrize("layout", ["halves", "interleaved", "transposed"])
def test_gpt_osss_experts(layout):
    x, both, biases = noise(5, 40), noise(5, 66, 40), noise(5, 66)
    if layout == "transposed":
        both = both.transpose(0, 1).contiguous().transpose(0, 1)
    parts = (
        (np.s_[:, ::2], np.s_[:, 1::2])
        if layout == "interleaved"
        else (np.s_[:, :33], np.s_[:, 33:])
    )
    (gate, gate_bias), (up, bias) = ((both[part], biases[part]) for part in parts)
    inner = product(
        x, up, bias, gate=gate, gate_bias=gate_bias, activation="clamped_swiglu", limit=7, ids=IDS
    )
    gates = linear(x[:, None], gate, gate_bias).clamp(max=7)
    expected = gates * (1.702 * gates).sigmoid() * (linear(x[:, None], up, bias).clamp(-7, 7) + 1)
    torch.testing.assert_close(inner.double(), expected, rtol=1e-5, atol=1e-4)

    down, bias = noise(5, 40, 33), noise(5, 40)
    y = product(inner, down, bias, ids=IDS.numpy().astype(np.uint8))
    torch.testing.assert_close(y.double(), linear(inner, down, bias), rtol=1e-5, atol=1e-3)


def test_quantized_experts_have_the_bits_of_each_alone():
    blocks = gguf.quantize(noise(5, 48, 64).numpy(), gguf.GGMLQuantizationType.Q4_0)
    x = noise(5, 64).numpy()
    y = product(x[None], blocks, weights_type="q4_0", ids=IDS[None])
    expected = [
        [product(row, blocks[i], weights_type="q4_0") for i in ids]
        for row, ids in zip(x, IDS, strict=True)
    ]
    assert np.array_equal(y, [expected])
    assert product(x[:0], blocks, weights_type="q4_0", ids=IDS[:0]).shape == (0, 2, 48)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"ids": IDS + 1}, ValueError, r"ids\[0, 0\] is 5: it must be from 0 to 4"),
        ({"ids": IDS - 1}, ValueError, r"ids\[0, 1\] is -1"),
        ({"ids": IDS + 2**32}, ValueError, "ids holds 4294967300"),
        ({"ids": IDS.float()}, TypeError, "integers"),
        ({"ids": IDS[:4]}, ValueError, r"ids has shape \(4, 2\)"),
        ({"ids": None}, ValueError, r"it must be \(outputs, inputs\)"),
        ({"weights": noise(3, 8)}, ValueError, "experts, outputs, inputs"),
        ({"weights": PackedMatrix(noise(3, 8))}, TypeError, "PackedMatrix"),
        ({"gate": noise(4, 3, 8)}, ValueError, "gate has 4 experts"),
        ({"bias": noise(3)}, ValueError, r"it must be \(5, 3\)"),
        ({"activation": "clamped_swiglu", "limit": 7}, ValueError, "gate is null"),
    ],
)
def test_a_bad_call_names_its_cause_and_writes_nothing(changes, error, words):
    out = torch.ones(5, 2, 3)
    with pytest.raises(error, match=words):
        product(**{"x": noise(5, 8), "weights": noise(5, 3, 8), "ids": IDS, "out": out} | changes)
    assert (out == 1).all()
