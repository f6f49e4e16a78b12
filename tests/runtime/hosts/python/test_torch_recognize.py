"""patch takes an RMSNorm for what it computes, whatever its name."""

import copy
import importlib
import inspect
import pickle
import re
from pathlib import Path
from types import SimpleNamespace

import fusenorm.torch
import pytest
import torch
import transformers
from expected import FLOATS, tensor
from torch import nn

WIDTH = 256


def every_class():
    for source in sorted(Path(transformers.__file__).parent.glob("models/*/modeling_*.py")):
        for name in re.findall(
            r"^class (\w*(?:RMS|Rms)Norm\w*|\w*T5LayerNorm)\(", source.read_text(), re.M
        ):
            module = f"transformers.models.{source.parent.name}.{source.stem}"
            yield name, module


def build(kind):
    """With the width, or a config, for each argument that has no default."""
    config = SimpleNamespace(hidden_size=WIDTH, rms_norm_eps=0.01)
    arguments = {
        name: config if "config" in name else 0.01 if "eps" in name else WIDTH
        for name, each in inspect.signature(kind).parameters.items()
        if name in ("eps", "hidden_size")
        or (each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD)
    }
    return kind(**arguments)


def assert_like_the_original(module, twin):
    for weight_type in FLOATS:
        for seed, pair in enumerate(zip(module.parameters(), twin.parameters(), strict=True)):
            for parameter in pair:
                parameter.data = tensor(*parameter.shape, seed=seed, dtype=weight_type)
        for dtype in FLOATS:
            x = tensor(2, 4, WIDTH, dtype=dtype, seed=1).transpose(0, 1) / 4
            y, original = twin(x), module(x)
            assert (y.dtype, y.stride()) == (original.dtype, original.stride())
            assert torch.isclose(y.double(), original.double(), 2e-6, 0).double().mean() > 0.99
            torch.testing.assert_close(y, original, rtol=2**-6, atol=1e-6)


@torch.no_grad()
@pytest.mark.filterwarnings("ignore")
def test_most_of_transformers_classes_are_taken_and_all_of_those_keep_their_results(calls):
    taken, left = [], []
    for name, source in every_class():
        try:
            module = build(getattr(importlib.import_module(source), name))
        except (ImportError, AttributeError, TypeError, ValueError):
            left.append(name)
            continue
        twin = copy.deepcopy(module)
        if "" not in fusenorm.torch.patch(twin).swapped:
            left.append(name)
            continue
        calls.clear()
        assert_like_the_original(module, twin)
        assert len(calls) >= 3, name
        taken.append(name)
    print(f"took {len(taken)}, and left {len(left)}: {' '.join(left)}")
    assert len(taken) >= 0.85 * (len(taken) + len(left)) > 100
    families = "Llama", "Qwen3", "Gemma3", "Phi3", "Granite", "SmolLM3", "Mixtral", "Qwen3Next"
    assert {f"{each}RMSNorm" for each in families} | {"T5LayerNorm"} <= set(taken)


class OwnRMSNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.norm_eps = nn.Parameter(tensor(WIDTH)), 1e-5

    def forward(self, x):
        return self.finish(x, x.float() * (x.float().pow(2).mean(-1, True) + self.norm_eps).rsqrt())

    def finish(self, x, z):
        return z.to(x.dtype) * self.weight


def counting(self, x, z):
    self.seen = x
    return z.to(x.dtype) * self.weight


@pytest.mark.parametrize(
    "members",
    [
        {"forward": lambda self, x, gate=None: OwnRMSNorm.forward(self, x)},
        {"forward": lambda self, x: OwnRMSNorm.forward(self, x.clamp(-100, 100))},
        {
            "forward": lambda self, x: (
                x / (x.pow(2).mean(-1, True).sqrt() + self.norm_eps) * self.weight
            )
        },
        {
            "forward": lambda self, x: (
                x * (x.pow(2).mean(-1, True) + self.norm_eps).rsqrt() * self.weight
            )
        },
        {"forward": lambda self, x: OwnRMSNorm.forward(self, x) * (1 + (x.dim() == 4))},
        {
            "finish": lambda self, x, z: (
                nn.functional.dropout(z, 0.5, self.training).to(x) * self.weight
            )
        },
        {"finish": lambda self, x, z: x.copy_(z) * self.weight},
        {"finish": counting},
        {"finish": lambda self, x, z: z.to(x.dtype) * self.weight.detach()},
    ],
)
def test_a_class_that_differs_is_left_and_untouched(members):
    module = type("OtherRMSNorm", (OwnRMSNorm,), members)().eval()
    before, random = dict(vars(module)), torch.get_rng_state()
    report = fusenorm.torch.patch(module)
    assert not report.swapped and report.left[""].startswith("OtherRMSNorm: ")
    assert vars(module) == before and torch.equal(torch.get_rng_state(), random)


@torch.no_grad()
def test_a_users_own_class_is_taken_and_follows_its_eps(calls):
    module = OwnRMSNorm()
    twin = copy.deepcopy(module)
    assert fusenorm.torch.patch(twin).swapped == {"": "OwnRMSNorm"}
    twin = pickle.loads(pickle.dumps(twin))
    module.norm_eps = twin.norm_eps = 0.5
    calls.clear()
    assert_like_the_original(module, twin)
    assert len(calls) == 9


@torch.no_grad()
def test_a_module_that_release_0_1_0_pickled_loads_patched(calls):
    module = transformers.models.llama.modeling_llama.LlamaRMSNorm(WIDTH)

    class Released:
        def __reduce__(self):
            return fusenorm.torch._patch.new_fused, (type(module),), module.__getstate__()

    twin = pickle.loads(pickle.dumps(Released()))
    calls.clear()
    assert_like_the_original(module, twin)
    assert len(calls) == 9
