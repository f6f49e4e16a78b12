"""Any layout or aliasing gives the bits of dense, separate arrays; good ones are not copied."""

import itertools
import os
import signal
import sys
import threading

import fusenorm
import numpy as np
import pytest
import torch
from expected import assert_same, noise, tensor
from fusenorm import _arrays


def misaligned(x):
    return np.frombuffer(bytearray(b"\0" + x.tobytes()), x.dtype, offset=1).reshape(x.shape)


def odd_stride(x):
    records = np.zeros(x.shape[:-1], [("row", x.dtype, x.shape[-1:]), ("tag", "u1")])
    records["row"] = x
    return records["row"]


# Each returns the same values, writable.
LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed rows": lambda x: x[::-1].copy()[::-1],
    "reversed columns": lambda x: x[..., ::-1].copy()[..., ::-1],
    "every other column": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "row gaps": lambda x: np.concatenate([x, x], -1)[..., : x.shape[-1]],
    "batch gaps": lambda x: np.repeat(x, 2, 0)[::2],
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "misaligned": misaligned,
    "odd stride": odd_stride,
    "tensor": torch.tensor,
    "transposed tensor": lambda x: torch.tensor(x.T.copy()).permute(*range(x.ndim)[::-1]),
    "lazily negated tensor": lambda x: torch._neg_view(torch.tensor(-x)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_of_any_operand_gives_the_same_bits(layout, dtype):
    x, residual, weight = (
        a.astype(dtype) for a in (noise(3, 4, 35), noise(3, 4, 35, seed=1), noise(35))
    )
    y, total = fusenorm.add_layer_norm(x, residual, weight, weight)
    lay = LAYOUTS[layout]
    got = fusenorm.add_layer_norm(lay(x), lay(residual), lay(weight), lay(weight))
    assert_same(got[0], y)
    assert_same(got[1], total)
    out, sum_out = lay(0 * x), lay(0 * x)
    got = fusenorm.add_layer_norm(x, residual, weight, weight, out=out, sum_out=sum_out)
    assert got[0] is out and got[1] is sum_out
    assert_same(out, y)
    assert_same(sum_out, total)
    in_place = lay(x.copy())
    assert_same(fusenorm.rms_norm(in_place, out=in_place), fusenorm.rms_norm(x))
    np.testing.assert_allclose(fusenorm.group_norm(lay(x), 2), fusenorm.group_norm(x, 2), atol=2e-3)


def test_broadcast_and_overlapping_rows_are_read_as_their_values():
    row = noise(40)
    for x in (
        np.broadcast_to(row, (5, 40)),
        np.broadcast_to(row[:, None], (40, 3)),
        np.lib.stride_tricks.sliding_window_view(row, 9),
    ):
        assert_same(fusenorm.rms_norm(x), fusenorm.rms_norm(x.copy()))
    x, weight = tensor(40).expand(5, 40), torch.tensor(2.0).expand(40)
    assert_same(fusenorm.rms_norm(x, weight), 2 * fusenorm.rms_norm(x.contiguous()))


@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (0, 0), (2, 0, 4)])
@pytest.mark.parametrize("zeros", [lambda shape: np.zeros(shape, np.float32), torch.zeros])
def test_empty_gives_empty(shape, zeros):
    x, weight = zeros(shape), zeros(shape[-1:])
    assert fusenorm.layer_norm(x, weight, weight).shape == shape
    assert [each.shape for each in fusenorm.add_rms_norm(x, x, weight)] == [shape, shape]


def test_an_output_may_overlap_inputs_in_any_way():
    for x_of, out_of in [
        (lambda a: a[:4], lambda a: a[1:]),
        (lambda a: a[1:], lambda a: a[:4]),
        (lambda a: a, lambda a: a[::-1]),
        (lambda a: a[:, :5], lambda a: a[:, :5].T),
        (lambda a: a[:, 1:], lambda a: a[:, :-1]),
    ]:
        memory = noise(5, 32)
        x, out = x_of(memory), out_of(memory)
        y = fusenorm.layer_norm(x.copy(), x[0].copy())
        assert_same(fusenorm.layer_norm(x, x[0], out=out), y)


def test_outputs_may_swap_places_with_inputs_but_not_share_one():
    x, residual = noise(4, 32), noise(4, 32, seed=1)
    y, total = fusenorm.add_rms_norm(x, residual)
    fusenorm.add_rms_norm(x, residual, out=residual, sum_out=x)
    assert_same(residual, y)
    assert_same(x, total)
    for sum_out in (x, x[::-1]):
        with pytest.raises(ValueError, match="overlaps"):
            fusenorm.add_rms_norm(y, y, out=x, sum_out=sum_out)
        assert_same(x, total)


def test_strided_rows_and_channels_last_are_not_copied(monkeypatch):
    monkeypatch.setattr(_arrays, "dense_copy", lambda *_: pytest.fail("an operand was copied"))
    for qkv in (noise(2, 5, 96), tensor(2, 5, 96, dtype=torch.bfloat16)):
        q = qkv[..., 32:64]
        fusenorm.rms_norm(q, out=q)
        fusenorm.rms_norm(qkv[:, 3])
        fusenorm.add_layer_norm(q, qkv[..., :32])
    image = tensor(2, 8, 5, 3).contiguous(memory_format=torch.channels_last)
    assert fusenorm.group_norm(image, 2).stride() == image.stride()
    assert fusenorm.instance_norm(image.numpy()).strides == image.numpy().strides
    fusenorm.batch_norm(image, None, None, out=image)
    with pytest.raises(pytest.fail.Exception):
        fusenorm.rms_norm(noise(4, 8).T)


def test_a_gradient_is_refused_rather_than_dropped():
    x, weight = tensor(2, 8), torch.nn.Parameter(tensor(8))
    for y in (
        fusenorm.rms_norm(x, weight, gate=x),
        fusenorm.add_rms_norm(x * weight, x, x_scale=2)[1],
        fusenorm.batch_norm(x, None, None, weight),
    ):
        with pytest.raises(NotImplementedError, match="no backward"):
            (y * weight).sum().backward()
    assert_same(fusenorm.rms_norm(x, weight), fusenorm.rms_norm(x, weight.detach()))
    with torch.no_grad():
        assert not fusenorm.rms_norm(x, weight).requires_grad
    with pytest.raises(ValueError, match="out requires grad"):
        fusenorm.rms_norm(weight, out=weight)


def test_autograd_notices_a_write_to_a_tensor_that_it_saved():
    x, weight = tensor(8), torch.nn.Parameter(tensor(8))
    product = (x * weight).sum()
    fusenorm.rms_norm(x, out=x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


def test_calls_keep_no_reference():
    x = noise(4, 8).T
    before = sys.getrefcount(x)
    fusenorm.rms_norm(x, out=x)
    with pytest.raises(ValueError, match="eps"):
        fusenorm.rms_norm(x, eps=-1, out=x)
    assert sys.getrefcount(x) == before


@pytest.fixture
def restore_threads():
    yield
    fusenorm.set_num_threads(0)


def test_thread_count_changes_no_bits(restore_threads):
    x = noise(512, 1024)
    fusenorm.set_num_threads(1)
    assert fusenorm.get_num_threads() == 1
    y = fusenorm.layer_norm(x)
    fusenorm.set_num_threads(2)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    assert fusenorm.get_num_threads() == min(2, cores)
    assert_same(fusenorm.layer_norm(x), y)
    assert_same(fusenorm.layer_norm(torch.tensor(x)), y)
    with pytest.raises(ValueError, match="n is -1"):
        fusenorm.set_num_threads(-1)


def test_other_threads_run_during_a_call_and_may_replace_the_pool(restore_threads):
    x, out = noise(2048, 1024), np.zeros((2048, 1024), np.float32)
    y, replaced = fusenorm.rms_norm(x), threading.Event()
    go = threading.Lock()

    def replace_pool():
        with go:
            fusenorm.set_num_threads(1)
            replaced.set()

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The GIL now changes hands only where it is released.
    try:
        with go:
            threading.Thread(target=replace_pool).start()
        assert any(fusenorm.rms_norm(x, out=out) is out and replaced.is_set() for _ in range(500))
    finally:
        sys.setswitchinterval(interval)
    assert_same(out, y)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_the_same_bits():
    x = noise(512, 1024)
    y, shared = fusenorm.layer_norm(x), torch.from_numpy(x)
    fusenorm.layer_norm(shared)
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            results = [fusenorm.layer_norm(x), fusenorm.layer_norm(shared).numpy()]
            fusenorm.set_num_threads(2)
            results.append(fusenorm.layer_norm(x))
            os._exit(0 if all(np.array_equal(each, y) for each in results) else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0


def test_either_output_may_be_any_input():
    for out, sum_out in itertools.permutations(range(4), 2):
        x, residual, gate, _ = arrays = [noise(5, 64, seed=seed) for seed in range(4)]
        apart = fusenorm.add_rms_norm(x, residual, gate=gate)
        got = fusenorm.add_rms_norm(
            x, residual, gate=gate, out=arrays[out], sum_out=arrays[sum_out]
        )
        np.testing.assert_array_equal(got, apart)


def test_the_default_thread_count_follows_omp_num_threads(restore_threads, monkeypatch):
    def threads(asked=0):
        fusenorm.set_num_threads(asked)
        return fusenorm.get_num_threads()

    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    every = threads()
    if every == 1:
        pytest.skip("there is one core")
    for value in ("1", " 1 ", "1,4"):
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert (threads(), threads(2)) == (1, 2)
    for value in ("", "0", "-1", "1x", "9" * 30):
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert threads() == every
