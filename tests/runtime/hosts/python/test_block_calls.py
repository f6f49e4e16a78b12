"""The product and attention from Python, against NumPy in float64, torch and gguf."""

import copy
import pickle

import fusenorm
import gguf
import numpy as np
import pytest
import torch
import transformers
from fusenorm import PackedMatrix, attention, product

Q8_0 = gguf.GGMLQuantizationType.Q8_0


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def dequantized(blocks):
    return gguf.dequantize(np.asarray(blocks), Q8_0).astype(np.float64)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_product_is_torchs_linear_in_any_type_and_layout(dtype):
    weights, bias = torch.tensor(noise(45, 19)).to(dtype).T, torch.tensor(noise(19)).to(dtype)
    x = torch.tensor(noise(3, 5, 90)).to(dtype)[:, ::2, ::2]
    y = product(x, PackedMatrix(weights), bias, activation="gelu", y_type="f32")
    linear = torch.nn.functional.linear(x.double(), weights.double(), bias.double())
    torch.testing.assert_close(y.double(), torch.nn.functional.gelu(linear), rtol=0, atol=1e-5)
    assert torch.equal(product(x, PackedMatrix(weights), bias, activation="gelu"), y.to(dtype))


def test_an_mlp_goes_from_a_norm_to_its_output_in_q8_0():
    gate, up = (gguf.quantize(noise(96, 64, seed=seed) / 8, Q8_0) for seed in (1, 2))
    down = PackedMatrix(noise(10, 96), "q8_0")
    x = fusenorm.rms_norm(noise(7, 64), y_type="q8_0")
    options = {"gate": PackedMatrix(gate), "activation": "silu"}
    floats = product(x, PackedMatrix(up), **options)
    inner = dequantized(x) @ dequantized(gate).T
    expected = inner / (1 + np.exp(-inner)) * (dequantized(x) @ dequantized(up).T)
    np.testing.assert_allclose(floats, expected, atol=5e-6)
    blocks = product(x, PackedMatrix(up), y_type="q8_0", **options)
    assert (blocks.dtype, blocks.shape) == (np.uint8, (7, 102))
    np.testing.assert_allclose(
        product(blocks, down), dequantized(blocks) @ down.unpack().T, atol=2e-5
    )
    assert np.array_equal(product(blocks, down), product(floats, down))


def test_a_product_may_write_over_its_input_or_have_no_rows():
    x, weights = noise(40, 64), PackedMatrix(noise(64, 64))
    expected = product(x, weights)
    assert product(x, weights, out=x) is x
    assert np.array_equal(x, expected)
    assert product(x[:0], weights).shape == (0, 64)
    assert product(x[0], weights).shape == (64,)


@pytest.mark.parametrize("kind", ["f32", "f16", "bf16", "q8_0"])
def test_a_packed_matrix_is_copied_and_pickled_as_plain_rows(kind):
    matrix = PackedMatrix(noise(33, 64), kind)
    np.testing.assert_allclose(matrix.unpack(), noise(33, 64), atol=0.02)
    for twin in (copy.deepcopy(matrix), pickle.loads(pickle.dumps(matrix))):
        assert (twin.type, twin.shape, twin.nbytes) == (kind, (33, 64), matrix.nbytes)
        assert np.array_equal(product(noise(2, 64), twin), product(noise(2, 64), matrix))


FORMATS = "q8_0 q4_0 q4_1 q5_0 q5_1 iq4_nl mxfp4 q2_k q3_k q4_k q5_k q6_k iq4_xs iq3_xxs iq3_s"
FORMATS += " iq2_xxs iq2_xs iq2_s tq1_0 tq2_0"


@pytest.mark.parametrize("kind", FORMATS.split())
def test_quant_blocks_mean_what_gguf_says(kind):
    theirs = gguf.GGMLQuantizationType[kind.upper()]
    values, size = gguf.GGML_QUANT_SIZES[theirs]
    blocks = np.random.default_rng(0).integers(0, 256, (30_000, size), np.uint8)
    with np.errstate(all="ignore"):
        spread = gguf.dequantize(blocks, theirs).std(1)
    blocks = blocks[(spread > 0.01) & (spread < 10)][: 40 * 768 // values].reshape(40, -1)
    blocks.flags.writeable = False
    expected = gguf.dequantize(blocks, theirs)
    matrix = pickle.loads(pickle.dumps(PackedMatrix(blocks, kind)))
    assert np.array_equal(matrix.unpack(), expected)
    x = fusenorm.rms_norm(noise(7, 768), y_type="q8_0")
    y = dequantized(x) @ expected.T
    np.testing.assert_allclose(product(x, matrix), y, atol=2e-6 * np.abs(y).max())
    assert np.array_equal(product(x, blocks[::3], weights_type=kind), product(x, matrix)[:, ::3])
    staged = fusenorm.rms_norm(noise(7, 768), y_type="q8_k" if values == 256 else "q8_0")
    assert np.array_equal(
        product(staged, matrix), product(fusenorm.rms_norm(noise(7, 768)), matrix)
    )


@pytest.mark.parametrize("rows", [1, 300])
def test_a_layers_own_weights_are_read_as_they_are_now(rows):
    layer, x = torch.nn.Linear(512, 70).bfloat16(), torch.tensor(noise(rows, 512))
    with torch.no_grad():
        for narrow, error in ((False, 1e-5), (True, 1e-2)):
            layer.weight[3] *= -2
            y = product(x, layer.weight, layer.bias, narrow=narrow)
            expected = x.double() @ layer.weight.double().T + layer.bias.double()
            torch.testing.assert_close(y.double(), expected, rtol=0, atol=error)
        as_bytes = layer.weight.view(torch.uint8)
        assert torch.equal(product(x, as_bytes, weights_type="bf16"), product(x, layer.weight))
    with pytest.raises(NotImplementedError, match="backward"):
        product(x, layer.weight).sum().backward()


def sdpa(q, k, v, mask):
    heads = (torch.as_tensor(each).double().transpose(0, 1) for each in (q, k, v))
    y = torch.nn.functional.scaled_dot_product_attention(*heads, mask, enable_gqa=True)
    return y.transpose(0, 1).flatten(1).numpy()


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_attention_is_torchs_over_a_cache_that_keeps_each_head_whole(dtype, queries):
    q = noise(queries, 6, 16)
    k, v = torch.tensor(noise(2, 2, 1000, 16)).to(dtype)[:, :, :700].transpose(1, 2)
    distance = torch.arange(700 - queries, 700)[:, None] - torch.arange(700)
    seen = (distance >= 0) & (distance < 300)
    y = attention(q, k, v, causal=True, window=300)
    np.testing.assert_allclose(y, sdpa(q, k, v, seen), atol=3e-6)
    assert np.array_equal(attention(q, k.contiguous(), v.contiguous(), mask=seen), y)
    added = noise(queries, 700)
    expected = sdpa(q, k, v, torch.tensor(added).double())
    np.testing.assert_allclose(attention(q, k, v, mask=added), expected, atol=3e-6)


@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("kv_type", ["q8_0", ("q4_1", "q5_0"), (None, "q4_0")])
def test_attention_takes_blocks_sinks_slopes_and_narrower_values(kv_type, queries, narrow):
    def stored(values, kind):
        kind = gguf.GGMLQuantizationType[(kind or "f32").upper()]
        blocks = gguf.quantize(values, kind)
        return blocks, torch.tensor(gguf.dequantize(blocks, kind)).double()

    kinds = kv_type if isinstance(kv_type, tuple) else (kv_type, kv_type)
    (k, keys), (v, values) = map(stored, (noise(300, 1, 96), noise(300, 1, 64)), kinds)
    q, mask, (sinks, slopes) = noise(queries, 4, 96), noise(queries, 300), noise(2, 4) + 2
    scores = torch.tensor(q).double() @ keys[:, 0].T / 96**0.5 + torch.tensor(
        mask[:, None] * slopes[:, None]
    )
    scores = torch.cat([scores, torch.tensor(sinks)[:, None].expand(queries, 4, 1)], -1)
    expected = (scores.softmax(-1)[..., :-1] @ values[:, 0]).flatten(1)
    y = attention(q, k, v, mask=mask, kv_type=kv_type, sinks=sinks, slopes=slopes, narrow=narrow)
    np.testing.assert_allclose(y, expected, atol=2e-3 if narrow else 1e-5)


def test_attention_copies_what_it_cannot_stride():
    q, k = noise(5, 4, 16)[::-1, :, ::2], np.broadcast_to(noise(9, 1, 8), (9, 2, 8))
    assert np.array_equal(attention(q, k, k), attention(q.copy(), k.copy(), k.copy()))


MATRIX, X, Q = PackedMatrix(noise(5, 32)), noise(2, 32), noise(3, 2, 8)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: PackedMatrix(noise(4)), ValueError, "weights has shape"),
        (lambda: PackedMatrix(np.ones((2, 2))), TypeError, "weights has dtype float64"),
        (lambda: PackedMatrix(noise(2, 33), "q8_0"), ValueError, "inputs is 33"),
        (lambda: PackedMatrix(X, "iq1_s"), ValueError, "type is 'iq1_s'"),
        (lambda: PackedMatrix(X, "q4_0"), ValueError, "only its own quant blocks"),
        (lambda: PackedMatrix(X * np.inf, "q8_0"), ValueError, r"weights\[0, 0\] is"),
        (lambda: PackedMatrix(np.zeros((2, 35), np.uint8)), ValueError, "blocks of 34 bytes"),
        (lambda: product(X, [[1.0]]), TypeError, "weights is of type list"),
        (lambda: product(X, X, weights_type="q8_k"), ValueError, "weights_type is 'q8_k'"),
        (lambda: product(X, X, weights_type="q4_0"), TypeError, "weights is of f32, but"),
        (lambda: product(X, X.view(np.uint8), weights_type="q4_0"), ValueError, "blocks of 18"),
        (lambda: product(noise(2, 31), MATRIX), ValueError, "x has shape"),
        (lambda: product(X, MATRIX, noise(4)), ValueError, "bias has shape"),
        (lambda: product(X, MATRIX, activation="tanh"), ValueError, "activation is 'tanh'"),
        (lambda: product(X, MATRIX, soft_cap=3), ValueError, "soft_cap is 3"),
        (lambda: product(X, MATRIX, y_type="q8_0"), ValueError, "multiple of 32"),
        (lambda: product(X, MATRIX, y_type="f16", out=noise(2, 5)), TypeError, "out has dtype"),
        (lambda: product(X, MATRIX, gate=PackedMatrix(X)), ValueError, "gate is"),
        (lambda: attention(X, Q, Q), ValueError, "q has shape"),
        (lambda: attention(Q, Q, Q[:2]), ValueError, "v has shape"),
        (lambda: attention(Q, Q[:, :0], Q[:, :0]), ValueError, "no heads"),
        (lambda: attention(Q, Q.view(np.uint8), Q), TypeError, "kv_type must name"),
        (lambda: attention(Q, Q, Q, kv_type="q8_0"), TypeError, "neither k nor v"),
        (lambda: attention(Q, Q, Q.view(np.uint8), kv_type="q4_k"), ValueError, "kv_type is"),
        (lambda: attention(Q, Q, Q.view(np.uint8), kv_type="q4_0"), ValueError, "blocks of 18"),
        (lambda: attention(Q, Q, Q, sinks=noise(3)), ValueError, "sinks has shape"),
        (lambda: attention(Q, Q, Q, window=2), ValueError, "needs causal"),
        (lambda: attention(Q, Q, Q, scale=0), ValueError, "scale is 0"),
        (lambda: attention(Q, Q, Q, mask=np.ones((3, 3), int)), TypeError, "mask has dtype"),
    ],
)
def test_bad_input_is_refused_by_name(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_gradient_through_either_raises():
    x = torch.tensor(X, requires_grad=True)
    for y in (product(x, MATRIX), attention(x.view(2, 2, 16), *[noise(3, 2, 16)] * 2)):
        with pytest.raises(NotImplementedError, match="backward"):
            y.sum().backward()


def test_a_checkpoint_is_quantized_on_request_or_refused_by_name(tmp_path):
    torch.manual_seed(0)
    config = transformers.GPT2Config(vocab_size=96, n_embd=64, n_layer=2, n_head=2, n_positions=32)
    host = transformers.GPT2LMHeadModel(config).eval()
    host.save_pretrained(tmp_path)
    exact, quantized = (fusenorm.Model.load(tmp_path, weights=w) for w in (None, "q8_0"))
    assert quantized.info.weight_bytes == exact.info.weight_bytes // 128 * 34
    ids = torch.arange(20)
    expected = host(ids[None]).logits[0].detach()
    assert 1e-4 < (quantized.forward(ids) - expected).abs().max() / expected.abs().max() < 0.02
    for bad, error in (("int8", ValueError), ("q8_0\0", ValueError), (True, TypeError)):
        with pytest.raises(error, match="weights is"):
            fusenorm.Model.load(tmp_path, bad)
    host.transformer.h[1].mlp.c_fc.weight.data[40, 7] = torch.nan
    host.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"transformer.h.1.mlp.c_fc.weight\[40, 7\] is nan"):
        fusenorm.Model.load(tmp_path, "q8_0")
