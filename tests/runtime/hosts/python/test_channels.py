"""The norms over channels against PyTorch in float64, and scaling against scikit-learn."""

import fusenorm
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from expected import FLOATS, assert_close, assert_same, noise, tensor, wide
from sklearn.preprocessing import MinMaxScaler


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("layout", [torch.clone, channels_last])
@pytest.mark.parametrize("shape", [(3, 12, 41), (2, 12, 7, 9), (1, 12, 3, 4, 5)])
@pytest.mark.parametrize("silu", [False, True])
def test_each_matches_float64_and_keeps_its_layout(dtype, layout, shape, silu):
    x = layout(tensor(*shape, dtype=dtype))
    weight, bias, mean, var = (tensor(12, dtype=dtype, seed=seed) for seed in range(4))
    var = var.abs() + 1
    affine = {"weight": wide(weight), "bias": wide(bias)}
    for norm, leading, y in [
        (fusenorm.group_norm, [3], F.group_norm(wide(x), 3, **affine)),
        (fusenorm.instance_norm, [], F.instance_norm(wide(x), **affine)),
        (fusenorm.batch_norm, [mean, var], F.batch_norm(wide(x), wide(mean), wide(var), **affine)),
        (
            fusenorm.batch_norm,
            [None] * 2,
            F.batch_norm(wide(x), None, None, training=True, **affine),
        ),
    ]:
        got = norm(x, *leading, weight, bias, silu=silu)
        assert (got.dtype, got.stride()[1:]) == (dtype, x.stride()[1:])
        assert_close(got, F.silu(y) if silu else y)


@pytest.mark.parametrize("layout", [torch.clone, channels_last])
def test_a_large_mean_costs_no_accuracy(layout):
    x = layout(tensor(2, 32, 4096) + 10_000)
    centered = wide(x) - 10_000
    assert_close(fusenorm.group_norm(x, 2), F.group_norm(centered, 2))
    assert_close(fusenorm.instance_norm(x), F.instance_norm(centered))
    assert_close(
        fusenorm.batch_norm(x, None, None), F.batch_norm(centered, None, None, training=True)
    )


def test_returned_statistics_are_the_mean_and_biased_variance():
    x = noise(3, 6, 10) + 2
    for (_, mean, variance), values in [
        (fusenorm.group_norm(x, 2, return_stats=True), x.reshape(3, 2, -1)),
        (fusenorm.instance_norm(x, return_stats=True), x),
        (fusenorm.batch_norm(x, None, None, return_stats=True), x.swapaxes(0, 1).reshape(6, -1)),
    ]:
        assert_close(mean, wide(values).mean(-1))
        assert_close(variance, wide(values).var(-1, correction=0))


def test_single_elements_and_constant_channels_give_the_bias():
    bias = noise(4)
    assert_same(fusenorm.group_norm(noise(3, 4), 4, bias, bias), np.tile(bias, (3, 1)))
    constant = np.tile(noise(4, seed=1) * 1000, (9, 1))
    assert_same(fusenorm.batch_norm(constant, None, None, bias, bias), np.tile(bias, (9, 1)))


def test_an_empty_batch_gives_an_empty_result_and_no_statistics():
    x = torch.empty(0, 4, 3)
    assert fusenorm.group_norm(x, 2).shape == fusenorm.min_max_scale(x).shape == x.shape
    y, mean, variance = fusenorm.batch_norm(x, None, None, return_stats=True)
    assert y.shape == x.shape and mean.shape == (4,) and (mean + variance).isnan().all()


X = noise(2, 6, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: fusenorm.group_norm(X, 4),
            "num_groups is 4, which does not divide the 6 channels",
        ),
        (lambda: fusenorm.group_norm(X, 0), "num_groups is 0"),
        (lambda: fusenorm.group_norm(X, 10**12, return_stats=True), "num_groups is 1000"),
        (
            lambda: fusenorm.group_norm(X, 2, noise(3)),
            r"weight has shape \(3,\); it must be \(6,\)",
        ),
        (lambda: fusenorm.instance_norm(X, None, noise(7)), "bias has shape"),
        (lambda: fusenorm.instance_norm(noise(6)), "x has shape"),
        (lambda: fusenorm.batch_norm(X, noise(6), noise(5)), "var has shape"),
        (lambda: fusenorm.batch_norm(X, noise(6), None), "mean and var"),
        (lambda: fusenorm.min_max_scale(X, (1, 0)), "feature_range"),
        (lambda: fusenorm.min_max_scale(X, data_min=noise(5)), "data_min has shape"),
        (lambda: fusenorm.min_max_scale(X, data_min=1, data_max=0), "data_min exceeds data_max"),
        (lambda: fusenorm.min_max_scale(X + np.inf), "data_min is infinite"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("feature_range", [(0, 1), (-1, 1), (3, 250)])
def test_scaling_matches_scikit_learn(feature_range):
    x = noise(50, 6) * np.float32([1, 1e-3, 1e5, 1, 0, 1]) + np.float32([0, 0, 0, 1e6, 7.7, 0])
    x[3, 5] = np.nan
    scaler = MinMaxScaler(feature_range).fit(x.astype(np.float64))
    close = {"rtol": 1e-6, "atol": 1e-6 * feature_range[1]}
    y = fusenorm.min_max_scale(x, feature_range)
    np.testing.assert_allclose(y, scaler.transform(x.astype(np.float64)), **close)
    assert (y[:, 4] == feature_range[0]).all()
    assert (np.nanmin(y), np.nanmax(y)) == feature_range
    assert_same(fusenorm.min_max_scale(torch.tensor(x), feature_range), y)

    unseen = x * np.float32([2, 2, 2, 1, 1, 2])
    bounds = {"data_min": scaler.data_min_, "data_max": scaler.data_max_}
    y = fusenorm.min_max_scale(unseen, feature_range, **bounds)
    np.testing.assert_allclose(y, scaler.transform(unseen.astype(np.float64)), **close)


@pytest.mark.parametrize("extreme", [3e38, 1e-30, 1e-40])
def test_scaling_takes_any_finite_spread(extreme):
    x = np.float32([[-extreme], [0], [extreme]])
    np.testing.assert_allclose(fusenorm.min_max_scale(x), [[0], [0.5], [1]], atol=1e-6)


def test_scaling_takes_bounds_that_float32_cannot_hold():
    y = fusenorm.min_max_scale(np.float32([[1e6 + 1]]), data_min=1e6 + 0.01, data_max=1e6 + 2.01)
    np.testing.assert_allclose(y, [[0.495]], atol=1e-6)


@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_only_values_past_a_given_bound_leave_the_range(kind):
    x = noise(20, 500, 2)
    bounds = {"data_min": x.min((0, 2)), "data_max": x.max((0, 2))}
    for given in (bounds, {"data_min": bounds["data_min"]}, {"data_max": bounds["data_max"]}):
        assert_same(fusenorm.min_max_scale(kind(x), **given), fusenorm.min_max_scale(kind(x)))
    beyond = fusenorm.min_max_scale(kind(np.float32([[-2], [8]])), data_min=0, data_max=4)
    assert beyond.tolist() == [[-0.5], [2]]
