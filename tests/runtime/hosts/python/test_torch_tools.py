"""What worked on a model before patch works after it."""

import copy
import functools
import subprocess
import sys

import fusenorm.torch
import pytest
import torch
from expected import tensor
from torch import nn
from torch.overrides import TorchFunctionMode
from transformers.models.gemma.modeling_gemma import GemmaRMSNorm
from transformers.models.llama.modeling_llama import LlamaRMSNorm

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning",
    "ignore::UserWarning",
    "ignore::DeprecationWarning",
    "ignore::torch.jit.TracerWarning",
)
NORMS = [nn.LayerNorm, nn.RMSNorm, LlamaRMSNorm, GemmaRMSNorm]


def pair(module):
    """The module with random parameters, and a patched copy."""
    for seed, parameter in enumerate(module.parameters()):
        parameter.data = tensor(*parameter.shape, seed=seed, dtype=parameter.dtype)
    twin = copy.deepcopy(module)
    assert fusenorm.torch.patch(twin).swapped
    return module, twin


@torch.no_grad()
@pytest.mark.parametrize("before", [True, False])
@pytest.mark.parametrize("disguised", [True, False])
@pytest.mark.parametrize(
    ("kind", "holder", "name"),
    [(kind, kind, "forward") for kind in NORMS]
    + [(GemmaRMSNorm, GemmaRMSNorm, "_norm"), (nn.LayerNorm, nn.functional, "layer_norm")],
)
def test_a_wrapper_of_the_class_is_called(kind, holder, name, disguised, before, monkeypatch):
    norm, inner, seen = kind(8), getattr(holder, name), []

    def wrapper(*arguments):
        seen.append(0)
        return inner(*arguments)

    if not before:
        assert fusenorm.torch.patch(norm).swapped
    monkeypatch.setattr(holder, name, functools.wraps(inner)(wrapper) if disguised else wrapper)
    if before:
        assert "wrapped" in fusenorm.torch.patch(norm).left[""]
    norm(tensor(2, 8))
    assert len(seen) == 1


@torch.no_grad()
@pytest.mark.parametrize("kind", NORMS)
def test_a_function_mode_sees_the_originals_calls(kind):
    class Recorder(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            seen[-1].add(function.__name__)
            return function(*arguments, **(keywords or {}))

    seen, x = [], tensor(2, 8)
    for norm in pair(kind(8)):
        seen.append(set())
        with Recorder():
            norm(x)
    assert seen[0] <= seen[1]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", NORMS[1:])
def test_the_input_may_change_in_place_before_backward(kind, dtype):
    gradients = []
    for norm in pair(kind(8).to(dtype)):
        x = tensor(3, 8, dtype=dtype).requires_grad_()
        h = x * 1
        h += norm(h)
        gradients.append(
            torch.autograd.grad(h, [x, norm.weight], tensor(3, 8, dtype=dtype, seed=5))
        )
    torch.testing.assert_close(*gradients, rtol=0.03, atol=0.03)


def test_a_weight_with_an_offset_may_be_updated_before_backward():
    gradients = []
    for norm in pair(GemmaRMSNorm(8)):
        x = tensor(3, 8).requires_grad_()
        y = norm(x)
        with torch.no_grad():
            norm.weight += 1
        gradients.append(torch.autograd.grad(y, x, tensor(3, 8, seed=5)))
    torch.testing.assert_close(*gradients)


@torch.no_grad()
def test_static_quantization_is_as_if_unpatched():
    tools, x, results = torch.ao.quantization, tensor(2, 4, 8), []
    layers = tools.QuantStub(), nn.GroupNorm(2, 4), nn.LayerNorm(8), tools.DeQuantStub()
    for network in pair(nn.Sequential(*layers).eval()):
        network.qconfig = tools.get_default_qconfig()
        prepared = tools.prepare(network)
        prepared(x)
        results.append(tools.convert(prepared)(x))
    assert torch.equal(*results)


@torch.no_grad()
@pytest.mark.parametrize("how", ["script", "trace"])
def test_what_torchscript_saves_loads_without_us(how, tmp_path):
    network, twin = pair(nn.Sequential(nn.GroupNorm(2, 4), *(kind(8) for kind in NORMS)))
    x = tensor(2, 4, 8)
    (
        torch.jit._script.script(twin) if how == "script" else torch.jit._trace.trace(twin, x + 1)
    ).save(tmp_path / "m")
    torch.save((x, network(x)), tmp_path / "data")
    code = "import torch; x, y = torch.load('data'); "
    code += "torch.testing.assert_close(torch.jit._serialization.load('m')(x), y)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@torch.no_grad()
def test_symbolic_tracing_and_functional_calls_work():
    network, twin = pair(nn.Sequential(nn.Linear(8, 8), *(kind(8) for kind in NORMS)))
    x, others = tensor(2, 8), {name: 2 * each for name, each in network.named_parameters()}
    torch.testing.assert_close(torch.fx.symbolic_trace(twin)(x), network(x))
    torch.testing.assert_close(*(torch.func.functional_call(m, others, x) for m in (twin, network)))
