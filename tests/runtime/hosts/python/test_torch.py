"""The registered operators, and patched modules against the originals."""

import copy
import importlib
import pickle
import re
import subprocess
import sys

import expected
import fusenorm.torch
import onnx
import onnx.reference
import pytest
import torch
import transformers
from expected import FLOATS, assert_close, assert_same, tensor
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrize

OPS = torch.ops.fusenorm


def randomized(module):
    for seed, parameter in enumerate(module.parameters()):
        parameter.data = tensor(*parameter.shape, seed=seed)
    return module


def patched(module):
    twin = copy.deepcopy(module)
    assert fusenorm.torch.patch(twin).swapped
    return twin


def small_network():
    return randomized(nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm(8), nn.Tanh(), nn.RMSNorm(8)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_operators_pass_opcheck(dtype):
    x, weight = tensor(2, 4, 3, 4, dtype=dtype), tensor(4, dtype=dtype)
    turned = x.permute(0, 3, 2, 1).contiguous(memory_format=torch.channels_last)
    for op, arguments in [
        (OPS.layer_norm, (x,)),
        (OPS.layer_norm, (turned, weight, weight, 1e-3)),
        (OPS.rms_norm, (x, weight)),
        (OPS.rms_norm, (x, weight, 1e-3, -1, 1.0, True, torch.float32)),
        (OPS.add_layer_norm, (x, turned.float(), weight, weight)),
        (OPS.add_rms_norm, (x, x)),
        (OPS.group_norm, (x, 2, weight, weight)),
        (OPS.group_norm, (turned, 2, None, None, 1e-3, True)),
    ]:
        if op is not OPS.group_norm:
            arguments = [
                a.detach().requires_grad_() if torch.is_tensor(a) else a for a in arguments
            ]
        torch.library.opcheck(op.default, tuple(arguments))


@torch.no_grad()
def test_operators_and_patched_modules_compile_without_a_break(calls):
    network = patched(small_network())

    def forward(x):
        y, total = OPS.add_rms_norm(network(x), x)
        return OPS.add_layer_norm(y, total)[0]

    x = tensor(2, 4, 3, 8)
    y = torch.compile(forward, fullgraph=True, dynamic=True)(x)
    assert len(calls) == 5
    torch.testing.assert_close(y, forward(x))


@torch.no_grad()
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
def test_tracing_records_the_norms_rather_than_their_results():
    network, x, other = small_network(), tensor(2, 4, 8), tensor(2, 4, 8, seed=1)
    twin = patched(network)
    for traced in (
        torch.jit._trace.trace(twin, x),
        torch.export.export(twin, (x,)).module(),
        torch.fx.experimental.proxy_tensor.make_fx(twin)(x),
    ):
        torch.testing.assert_close(traced(other), network(other))


@torch.no_grad()
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "module",
    [
        nn.LayerNorm(8, eps=0.5),
        nn.LayerNorm((3, 8), bias=False),
        nn.LayerNorm(8, elementwise_affine=False),
        nn.RMSNorm(8, eps=0.5),
        nn.RMSNorm((3, 8), elementwise_affine=False),
        nn.GroupNorm(2, 4, eps=0.5),
        nn.GroupNorm(4, 4, affine=False),
    ],
    ids=repr,
)
def test_torchs_modules_match_float64_in_their_own_layout(module, dtype, calls):
    module = randomized(copy.deepcopy(module)).to(dtype)
    x = tensor(2, 4, 3, 8, dtype=dtype)
    for each in (x, x.contiguous(memory_format=torch.channels_last), x.mT.contiguous().mT):
        y = patched(module)(each)
        assert y.dtype == dtype
        assert y.is_contiguous() or y.stride() == module(each).stride()
        assert_close(y, copy.deepcopy(module).double()(each.double()))
    assert len(calls) == 3


@torch.no_grad()
@pytest.mark.parametrize("dtype", FLOATS)
def test_rms_norms_default_epsilon_is_torchs(dtype):
    module, x = nn.RMSNorm(64, dtype=dtype), tensor(3, 64, dtype=dtype) / 2048
    assert_close(patched(module)(x), module(x), roundings=2)


def transformers_class(name):
    family = re.sub(r"(Text)?(RMS|Layer)Norm", "", name)
    family = re.sub(r"(?<=\w)_?(Moe|VL|Next)", r"_\1", family).lower()
    return getattr(importlib.import_module(f"transformers.models.{family}.modeling_{family}"), name)


@torch.no_grad()
@pytest.mark.parametrize(("family", "norms"), [("llama", 5), ("qwen3", 9), ("gemma3_text", 13)])
def test_a_patched_model_gives_the_same_logits_and_state_dict(family, norms, calls):
    sizes = {"hidden_size": 32, "intermediate_size": 48, "head_dim": 8, "vocab_size": 50}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(family, **sizes, **counts)
    model, ids = transformers.AutoModelForCausalLM.from_config(config), torch.arange(14).view(2, 7)
    logits, state = model(ids).logits, model.state_dict(keep_vars=True)
    report = fusenorm.torch.patch(model)
    torch.testing.assert_close(model(ids).logits, logits)
    assert (len(report.swapped), len(calls), report.left) == (norms, norms, {})
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(state) and all(after[key] is state[key] for key in state)


def test_the_report_names_what_was_swapped_and_left():
    class ChannelsFirst(nn.LayerNorm):
        pass

    hooked = nn.LayerNorm(4)
    hooked.forward = torch.sin
    model = nn.Sequential(nn.LayerNorm(4), nn.BatchNorm1d(4), ChannelsFirst(4), hooked, nn.ReLU())
    report = fusenorm.torch.patch(model)
    assert (report.swapped, list(report.left)) == ({"0": "LayerNorm"}, ["1", "2", "3"])
    assert "swapped 1\n  1 x LayerNorm\nleft 3\n  1 x BatchNorm1d" in str(report)
    assert fusenorm.torch.patch(model) == report and isinstance(model[0], nn.LayerNorm)
    fusenorm.torch.unpatch(model)
    assert type(model[0]) is nn.LayerNorm


def test_gradients_are_the_originals(calls):
    network, x = small_network(), tensor(2, 4, 8)
    twin = patched(network)
    for each in (network, twin):
        each(x).pow(3).sum().backward()
    for ours, theirs in zip(twin.parameters(), network.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-4, atol=1e-4)
    assert len(calls) == 2  # GroupNorm has no backward kernel.
    twin.requires_grad_(False)
    assert twin(x.clone().requires_grad_()).requires_grad
    calls.clear()
    assert_same(*(torch.func.jvp(each, (x,), (x,))[1] for each in (twin, network)))
    assert not calls


@torch.no_grad()
def test_other_devices_types_and_transforms_get_the_original(calls):
    network, x = small_network(), tensor(2, 4, 8)
    assert patched(network).to("meta")(x.to("meta")).is_meta
    assert_same(*(torch.vmap(each)(x[None]) for each in (patched(network), network)))
    assert_same(patched(network).double()(x.double()), network.double()(x.double()))
    with pytest.raises(RuntimeError, match="normalized_shape"):
        patched(nn.LayerNorm(7, elementwise_affine=False))(x)
    assert not calls


@torch.inference_mode()
def test_copies_stay_patched_and_new_weights_take_effect(calls):
    module, x, weight = patched(nn.LayerNorm(8)), tensor(2, 8), tensor(8)
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        twin.load_state_dict({"weight": weight, "bias": weight}, assign=True)
        assert_close(twin(x), expected.layer_norm(x, weight, weight))
    assert len(calls) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="lists threads through /proc")
def test_tensors_start_no_threads_beside_torchs_own():
    program = """
import os, torch, fusenorm
torch.set_num_threads(2)
x = torch.ones(2048, 1024) + 1
before = len(os.listdir("/proc/self/task"))
fusenorm.layer_norm(x)
assert len(os.listdir("/proc/self/task")) == before
torch.set_num_threads(3)
before = set(os.listdir("/proc/self/task"))
fusenorm.layer_norm(x)
assert set(os.listdir("/proc/self/task")) - before, "torch's team did not grow, so it was not used"
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_results_have_the_originals_strides(dtype):
    models, x = transformers.models, tensor(2, 5, 8, 16, dtype=dtype)
    for norm in (
        nn.LayerNorm,
        nn.RMSNorm,
        models.llama.modeling_llama.LlamaRMSNorm,
        models.gemma3.modeling_gemma3.Gemma3RMSNorm,
        models.t5.modeling_t5.T5LayerNorm,
    ):
        module = randomized(norm(8)).to(dtype)
        half = x[..., :8]
        for view in (half, half.transpose(1, 2), half.contiguous().transpose(1, 2), x.mT):
            ours, theirs = patched(module)(view), module(view)
            assert ours.stride() == theirs.stride(), norm
            assert_same(ours.contiguous(), patched(module)(view.contiguous()))


@torch.no_grad()
def test_a_parametrization_added_after_patch_survives_patch_and_unpatch(calls):
    module, x = patched(randomized(nn.LayerNorm(8))), tensor(3, 8)
    y = nn.functional.layer_norm(x, (8,), module.weight.tanh(), module.bias)
    parametrize.register_parametrization(module, "weight", nn.Tanh())
    fusenorm.torch.patch(module)
    torch.testing.assert_close(module(x), y)
    fusenorm.torch.unpatch(module)
    assert torch.equal(module(x), y) and len(calls) == 1
    parametrize.remove_parametrizations(module, "weight")
    assert type(module) is nn.LayerNorm


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w: OPS.layer_norm(x, None, w),
        lambda x, w: OPS.rms_norm(x, weight=w),
        lambda x, w: OPS.add_layer_norm(x.detach(), x, w)[0],
        lambda x, w: OPS.add_rms_norm(x, x, w)[0],
        lambda x, w: OPS.group_norm(x, 2, w),
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
@pytest.mark.filterwarnings("ignore:.*batching rule", "ignore:.*torch.jit")
def test_operators_refuse_a_tangent_rather_than_drop_it(call, mode):
    x, w = tensor(2, 4, 4), tensor(4)

    def dual():
        with forward_ad.dual_level():
            call(forward_ad.make_dual(x, x), w)

    for differentiate in (
        dual,
        lambda: torch.func.jvp(lambda x: call(x, w), (x,), (x,)),
        lambda: torch.func.jacfwd(lambda w: call(x, w))(w),
        lambda: torch.func.jvp(torch.vmap(lambda x: call(x, w)), (x[None],), (x[None],)),
    ):
        with mode(), pytest.raises(NotImplementedError, match="has a tangent"):
            differentiate()
    assert_same(torch.func.jvp(lambda s: s * call(x, w), (x,), (x,))[1], x * call(x, w))


def test_the_group_norm_operator_raises_in_backward():
    with pytest.raises(RuntimeError, match="no autograd formula"):
        OPS.group_norm(tensor(2, 4, 4).requires_grad_(), 2).sum().backward()


@pytest.mark.parametrize(
    "call",
    [
        lambda x, w, out: fusenorm.layer_norm(x, w, out=out),
        lambda x, w, out: fusenorm.rms_norm(x.mT, x_bias=w, out=out),
        lambda x, w, out: fusenorm.add_rms_norm(x, x, w, sum_out=out),
        lambda x, w, out: fusenorm.group_norm(x, 2, w, out=out),
        lambda x, w, out: fusenorm.batch_norm(x, w, w.abs(), out=out),
        lambda x, w, out: fusenorm.weight_norm(x, w, out=out),
        lambda x, w, out: fusenorm.min_max_scale(x, data_min=w, data_max=w + 1),
    ],
)
def test_functions_refuse_a_tangent_and_write_nothing(call):
    x, w, out = tensor(4, 4, 4), tensor(4), torch.zeros(4, 4, 4)
    with forward_ad.dual_level():
        for inputs in ((forward_ad.make_dual(x, x), w), (x, forward_ad.make_dual(w, w))):
            with pytest.raises(NotImplementedError, match="has a tangent"):
                call(*inputs, out)
    with pytest.raises((TypeError, NotImplementedError), match=r"plain dense tensor|has a tangent"):
        torch.func.jvp(lambda x, w: call(x, w, out), (x, w), (x, w))
    assert not out.any()


@torch.no_grad()
@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(
    ("options", "fast_path", "swapped"),
    [
        ({}, True, 1),
        ({"norm_first": True, "activation": "gelu"}, True, 1),
        ({}, False, 5),
        ({"batch_first": False}, True, 5),
        ({"nhead": 1}, True, 5),
        ({"bias": False}, True, 5),
        ({"activation": torch.tanh}, True, 5),
    ],
)
def test_an_encoders_swapped_norms_are_those_that_run(options, fast_path, swapped, calls):
    layer = nn.TransformerEncoderLayer(8, **{"nhead": 2, "batch_first": True, **options})
    model = nn.TransformerEncoder(layer, 2, nn.LayerNorm(8)).eval()
    torch.backends.mha.set_fastpath_enabled(fast_path)
    try:
        report = fusenorm.torch.patch(model)
        model(tensor(2, 3, 8))
    finally:
        torch.backends.mha.set_fastpath_enabled(True)
    assert len(report.swapped) == len(calls) == swapped
    assert ["fast path" in why for why in report.left.values()] == [True] * (5 - swapped)


@torch.no_grad()
@pytest.mark.parametrize(("norm", "stable"), [("group", False), ("layer", True)])
def test_wav2vec2s_report_lists_only_norms(norm, stable, calls):
    config = transformers.Wav2Vec2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=[8] * 7,
        feat_extract_norm=norm,
        do_stable_layer_norm=stable,
    )
    model = transformers.Wav2Vec2Model(config).eval()
    report = fusenorm.torch.patch(model)
    model(tensor(1, 800))
    assert len(report.swapped) == len(calls) > 0
    assert list(report.left) == ["encoder.pos_conv_embed.conv.parametrizations.weight.0"]


def test_a_norm_is_told_from_what_is_named_after_one():
    def named(name, base, *arguments, **children):
        module = type(name, (base,), {})(*arguments)
        for each in children.items():
            module.add_module(*each)
        return module

    model = nn.Sequential(
        named("GatedRMSNorm", nn.Module, activation=nn.SiLU()),
        named("Frozen", nn.BatchNorm1d, 4),
        named("WeightNormConv", nn.Conv1d, 1, 1, 1),
        named("NormalNoise", nn.Module),
        named("PreNorm", nn.Module, norm=nn.LayerNorm(4, elementwise_affine=False)),
    )
    assert list(fusenorm.torch.patch(model).left) == ["0", "1"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export_is_as_if_unpatched(dynamo, tmp_path, calls):
    norms = [
        transformers_class(name)(8) for name in ("LlamaRMSNorm", "GemmaRMSNorm", "T5LayerNorm")
    ]
    if dynamo:  # The older exporter has no nn.RMSNorm.
        norms.append(nn.RMSNorm(8))
    network = randomized(nn.Sequential(nn.GroupNorm(2, 4), nn.LayerNorm(8), *norms))
    network.eval().requires_grad_(False)
    x, twin, operators = tensor(2, 4, 8), patched(network), []
    for each in (network, twin):
        torch.onnx.export(each, (x,), tmp_path / "model.onnx", input_names=["x"], dynamo=dynamo)
        model = onnx.load(tmp_path / "model.onnx")
        operators.append([(node.domain, node.op_type) for node in model.graph.node])
    assert operators[0] == operators[1]
    other = tensor(2, 4, 8, seed=1)
    (y,) = onnx.reference.ReferenceEvaluator(model).run(None, {"x": other.numpy()})
    calls.clear()
    torch.testing.assert_close(torch.from_numpy(y), twin(other))
    assert len(calls) == len(twin)
