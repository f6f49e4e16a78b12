"""The norms over rows and their options, against PyTorch in float64."""

import expected
import fusenorm
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from expected import FLOATS, assert_close, assert_same, noise, tensor, wide


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("axis", [-1, 1, 0, -2])
def test_tensors_match_float64_over_any_axes(dtype, axis):
    x = tensor(3, 5, 37, dtype=dtype)
    weight, bias = (tensor(*x.shape[axis:], dtype=dtype, seed=seed) for seed in (1, 2))
    y = fusenorm.layer_norm(x, weight, bias, axis=axis)
    assert y.dtype == dtype
    assert_close(y, expected.layer_norm(x, weight, bias, axis=axis))
    assert_close(fusenorm.rms_norm(x, weight, axis=axis), expected.rms_norm(x, weight, axis=axis))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_arrays_give_arrays_with_the_bits_of_tensors(dtype):
    import ml_dtypes  # noqa: F401  (It gives NumPy its bfloat16.)

    x, weight = noise(4, 100).astype(dtype), noise(100)
    y = fusenorm.layer_norm(x, weight)
    assert type(y) is np.ndarray and y.dtype == dtype
    assert_same(y, fusenorm.layer_norm(wide(x).to(getattr(torch, dtype)), torch.tensor(weight)))


def test_default_epsilons_are_those_documented():
    x = noise(2, 64) / 1000
    assert_close(fusenorm.layer_norm(x), expected.layer_norm(x, eps=1e-5))
    assert_close(fusenorm.rms_norm(x), expected.rms_norm(x, eps=1e-6))
    assert_close(fusenorm.add_layer_norm(x, 0 * x)[0], expected.layer_norm(x, eps=1e-5))
    assert_close(fusenorm.add_rms_norm(x, 0 * x)[0], expected.rms_norm(x, eps=1e-6))


@pytest.mark.parametrize("dtype", FLOATS)
def test_fused_add_returns_the_rounded_sum_and_its_norm(dtype):
    x, residual, weight = tensor(6, 70), tensor(6, 70, dtype=dtype, seed=1), tensor(70)
    total = (x + residual).to(dtype)
    y, got = fusenorm.add_layer_norm(x, residual, weight, weight)
    assert (y.dtype, got.dtype) == (x.dtype, dtype)
    assert_same(got, total)
    assert_close(y, expected.layer_norm(total, weight, weight))
    assert_close(fusenorm.add_rms_norm(x, residual, weight)[0], expected.rms_norm(total, weight))
    unrounded = fusenorm.add_rms_norm(x, residual, unrounded_sum=True)[0]
    assert_close(unrounded, expected.rms_norm(x + residual))


def test_input_bias_scale_weight_offset_and_rms_bias():
    x, x_bias, weight, bias = noise(3, 48), noise(48), noise(48, seed=1), noise(48, seed=2)
    y, total = fusenorm.add_rms_norm(
        x, x, weight, x_bias=x_bias, x_scale=0.5, weight_offset=1, bias=bias
    )
    assert_same(total, 0.5 * (x + x_bias) + x)
    assert_close(y, expected.rms_norm(total, weight + 1) + wide(bias))


@pytest.mark.parametrize("weight_cols", [16, 48])
def test_groups_normalize_the_heads_of_a_slice(weight_cols):
    q, weight = noise(5, 144)[:, 48:96], noise(weight_cols)
    heads = expected.rms_norm(q.reshape(5, 3, 16)) * wide(weight).reshape(-1, 16)
    assert_close(fusenorm.rms_norm(q, weight, groups=3), heads.reshape(5, 48))
    assert_close(fusenorm.rms_norm(q, weight, groups=3, weight_cols=weight_cols), heads.flatten(1))


def test_gate_applies_after_the_norm_or_before():
    x, gate = noise(3, 40), noise(3, 40, seed=1)
    silu = F.silu(wide(gate))
    assert_close(fusenorm.rms_norm(x, gate=gate), expected.rms_norm(x) * silu)
    before = fusenorm.rms_norm(x, gate=gate, gate_position="before")
    assert_close(before, expected.rms_norm(wide(x) * silu))


def test_round_normalized_rounds_before_the_weight():
    x, weight = tensor(3, 64, dtype=torch.bfloat16), tensor(64, dtype=torch.bfloat16)
    assert_same(fusenorm.rms_norm(x, weight, round_normalized=True), weight * fusenorm.rms_norm(x))


def test_statistics_land_in_the_arrays_given():
    x = noise(4, 60) + 3
    statistics = np.empty((4, 2), np.float32)
    fusenorm.layer_norm(x, eps=0, mean=statistics[:, 0], inv_std=statistics[:, 1])
    assert_close(statistics[:, 0], wide(x).mean(1))
    assert_close(statistics[:, 1], 1 / wide(x).std(1, correction=0))


def test_y_type_or_out_chooses_the_result_type():
    x = tensor(2, 33)
    assert_same(fusenorm.rms_norm(x, y_type="bf16"), fusenorm.rms_norm(x).bfloat16())
    assert_same(fusenorm.rms_norm(x, out=torch.empty(2, 33).half()), fusenorm.rms_norm(x).half())


def test_int8_codes_are_the_result_over_its_scale():
    x, scales = noise(5, 96), np.empty(5, np.float32)
    y = fusenorm.rms_norm(x)
    codes = fusenorm.rms_norm(x, y_type="i8", y_scales=scales)
    assert codes.dtype == np.int8
    assert_same(scales, np.abs(y).max(1) / np.float32(127))
    assert np.abs(codes - y / scales[:, None]).max() <= 0.5001
    fixed = fusenorm.rms_norm(x, y_type="i8", y_fixed_scale=2**-7)
    assert_same(fixed, np.clip(np.rint(y * 128), -128, 127))


@pytest.mark.parametrize(
    ("y_type", "block"),
    [
        ("q8_0", [("d", "f2"), ("codes", "i1", 32)]),
        ("q8_k", [("d", "f4"), ("codes", "i1", 256), ("sums", "i2", 16)]),
    ],
)
def test_ggml_blocks_decode_to_the_result(y_type, block):
    x = noise(2, 3, 512)
    packed = fusenorm.layer_norm(x, y_type=y_type)
    blocks = packed.view(block)
    step = blocks["d"].astype(np.float32)[..., None]
    error = step * blocks["codes"] - fusenorm.layer_norm(x).reshape(blocks["codes"].shape)
    assert (np.abs(error) <= 0.57 * np.abs(step)).all()
    assert_same(fusenorm.layer_norm(torch.tensor(x), y_type=y_type), packed)
    misaligned = np.empty(packed.size + 1, np.uint8)[1:].reshape(packed.shape)
    assert_same(fusenorm.layer_norm(x, y_type=y_type, out=misaligned), packed)


@pytest.mark.parametrize("shape", [(300,), (4, 300)])
def test_slices_normalized_with_merged_moments_give_the_whole(shape):
    x = noise(*shape) + 10_000
    slices = x[..., :7], x[..., 7:]
    moments = fusenorm.merge_moments(*map(fusenorm.compute_moments, slices))
    assert (moments["count"] == 300).all()
    y = np.concatenate([fusenorm.layer_norm(each, moments=moments) for each in slices], axis=-1)
    assert_close(y, expected.layer_norm(x))


@pytest.mark.parametrize("dtype", FLOATS)
def test_weight_norm_matches_pytorch(dtype):
    v, g = tensor(6, 4, 3, 3, dtype=dtype), tensor(6, 1, 1, 1, dtype=dtype)
    assert_close(fusenorm.weight_norm(v, g), torch._weight_norm(wide(v), wide(g), 0))


X = np.ones((2, 8), np.float32)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": X.astype("f8")}, TypeError, "x has dtype float64"),
        ({"x": X.astype("i4")}, TypeError, "x has dtype int32"),
        ({"x": X.astype(object)}, TypeError, "x has dtype object"),
        ({"x": X.astype("i8").astype("M8[s]")}, TypeError, "x has dtype datetime64"),
        ({"x": torch.ones(2, 8).long()}, TypeError, "x has dtype torch.int64"),
        ({"x": [1.0, 2.0]}, TypeError, "x is of type list"),
        ({"x": None}, TypeError, "x is of type NoneType"),
        ({"x": np.ma.masked_array(X)}, TypeError, "x is a masked array"),
        ({"x": torch.ones(2, 8, device="meta")}, TypeError, "x must be .* on meta"),
        ({"x": torch.ones(2, 8).to_sparse()}, TypeError, "x must be .*sparse"),
        ({"x": np.array(1, np.float32)}, ValueError, r"axis is -1, but x has shape \(\)"),
        ({"axis": 2}, ValueError, "axis is 2"),
        ({"axis": 1.0}, TypeError, "axis is of type float"),
        ({"weight": np.ones(8)}, TypeError, "weight has dtype float64"),
        ({"weight": X[0, :7]}, ValueError, r"weight has shape \(7,\); it must be \(8,\)"),
        ({"bias": X}, ValueError, "bias has shape"),
        ({"gate": X[:1]}, ValueError, "gate has shape"),
        ({"eps": -1}, ValueError, "eps"),
        ({"eps": None}, TypeError, "eps is of type NoneType"),
        ({"groups": 3}, ValueError, "groups is 3"),
        ({"groups": -1}, ValueError, "groups is -1"),
        ({"out": X[:1].copy()}, ValueError, "out has shape"),
        ({"out": X.astype("f8")}, TypeError, "out has dtype float64"),
        ({"out": np.broadcast_to(X, X.shape)}, ValueError, "out is read-only"),
        ({"out": torch.ones(8).expand(2, 8)}, ValueError, "out is a broadcast view"),
        ({"mean": X.copy()}, ValueError, "mean has shape .* must have 2 elements"),
        ({"moments": np.zeros(3, fusenorm.MOMENTS)}, ValueError, "moments has 3 states"),
        ({"moments": X}, TypeError, "moments must be"),
        ({"y_type": "q8_0"}, ValueError, "multiple of 32"),
        ({"y_type": "q4"}, ValueError, "y_type is 'q4'"),
        ({"y_type": "f16", "out": X.copy()}, TypeError, "out has dtype float32"),
        ({"y_type": "i8"}, ValueError, "y_scales"),
        ({"gate_position": 2}, ValueError, "gate_position is 2"),
        ({"wieght": X}, TypeError, "unexpected keyword argument 'wieght'"),
    ],
)
def test_a_bad_argument_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        fusenorm.layer_norm(**{"x": X, **arguments})


def test_a_missing_or_misshapen_residual_is_named():
    with pytest.raises(TypeError, match="residual is of type NoneType"):
        fusenorm.add_rms_norm(X, None, sum_out=X.copy())
    with pytest.raises(ValueError, match="residual has shape"):
        fusenorm.add_rms_norm(X, X[0])
    with pytest.raises(ValueError, match="g has shape"):
        fusenorm.weight_norm(X, X[0])


@pytest.mark.parametrize("shape", [(1, 4, 1), (1, 4), (2, 2)])
def test_weight_norm_refuses_a_g_along_another_axis(shape):
    with pytest.raises(ValueError, match="along axis 0"):
        fusenorm.weight_norm(noise(4, 4, 3), noise(*shape))


@pytest.mark.parametrize("name", ["mean", "inv_std", "y_scales"])
def test_autograd_hears_of_every_output(name):
    x, saved, learned = tensor(3, 8), torch.ones(3), torch.ones(3, requires_grad=True)
    options = {"y_type": "i8"} if name == "y_scales" else {}
    loss = (saved * learned).sum()
    fusenorm.layer_norm(x, **{name: saved}, **options)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match=f"{name} requires grad"):
        fusenorm.layer_norm(x, **{name: learned}, **options)


@pytest.mark.parametrize("scale", [0, -0.0, 1e-60])
def test_an_x_scale_of_zero_is_refused_by_name(scale):
    x = np.ones((2, 4), np.float32)
    with pytest.raises(ValueError, match=r"x_scale is .* must not be 0"):
        fusenorm.add_rms_norm(x, x, x_scale=scale)


@pytest.mark.parametrize("order", ["C", "F"])  # The second goes through copies.
def test_a_nan_row_to_fixed_int8_raises_once_the_rest_is_written(order):
    x = np.tile(np.float32([1, 2, 3, 4]), (5, 1))
    x[[2, 4], 1] = np.nan
    out, total = np.zeros((5, 4), np.int8, order), np.zeros((5, 4), np.float32, order)
    with pytest.raises(ValueError, match=r"row 2\b"):
        fusenorm.add_rms_norm(x, x, out=out, sum_out=total, y_fixed_scale=0.1)
    assert out[[0, 1, 3]].tolist() == [[4, 7, 11, 15]] * 3
    np.testing.assert_array_equal(total, 2 * x)
