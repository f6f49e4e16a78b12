"""Seeded inputs, and what PyTorch makes of them in float64."""

import numpy as np
import torch
import torch.nn.functional as F

U = 2.0**-24
FLOATS = [torch.float32, torch.float16, torch.bfloat16]


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def tensor(*shape, dtype=torch.float32, seed=0):
    return torch.from_numpy(noise(*shape, seed=seed)).to(dtype)


def wide(array):
    if array is None or isinstance(array, torch.Tensor):
        return None if array is None else array.detach().double()
    return torch.from_numpy(np.array(array, np.float64, order="C"))


def layer_norm(x, weight=None, bias=None, eps=1e-5, axis=-1):
    return F.layer_norm(wide(x), x.shape[axis:], wide(weight), wide(bias), eps)


def rms_norm(x, weight=None, eps=1e-6, axis=-1):
    return F.rms_norm(wide(x), x.shape[axis:], wide(weight), eps)


def assert_close(got, expected, roundings=1):
    """Within the float32 bound for operands of up to about 4, plus roundings to a 16-bit type."""
    half_ulp = {"float32": 0, "float16": 2.0**-11, "bfloat16": 2.0**-8}
    rtol = 16 * U + roundings * half_ulp[str(got.dtype).removeprefix("torch.")]
    torch.testing.assert_close(wide(got), wide(expected), rtol=rtol, atol=64 * U)


def assert_same(got, expected):
    torch.testing.assert_close(wide(got), wide(expected), rtol=0, atol=0, equal_nan=True)
