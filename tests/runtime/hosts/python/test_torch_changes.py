"""Accelerated models whose weights, modules or code are changed, before or afterwards."""

import peft
import pytest
import torch
import transformers
from accelerated import IDS, assert_alike, assert_match, dense, make, pair, stacks
from expected import tensor
from fusenorm.torch import accelerate
from torch import nn

CHANGES = {
    "load": lambda m: m.load_state_dict({k: v * 1.5 for k, v in m.state_dict().items()}),
    "assign": lambda m: m.load_state_dict(
        {k: v * 1.5 for k, v in m.state_dict().items()}, assign=True
    ),
    "in place": lambda m: dense(m).weight[3, 5].add_(9),
    "through data": lambda m: dense(m).weight.data[3, 5].add_(9),
    "a row's sign": lambda m: dense(m).weight.data[3, 1:13].neg_(),
    "through numpy": lambda m: dense(m).bias.detach().numpy().fill(0),
    "new data": lambda m: setattr(dense(m).weight, "data", dense(m).weight.flip(0)),
    "new parameter": lambda m: setattr(dense(m), "bias", nn.Parameter(tensor(32))),
    "no bias": lambda m: setattr(dense(m), "bias", None),
    "fewer layers": lambda m: m.encoder.layer.pop(0),
    "new list": lambda m: setattr(m.encoder, "layer", m.encoder.layer[::-1]),
    "activation": lambda m: [
        setattr(each.intermediate, "intermediate_act_fn", nn.ReLU().eval())
        for each in m.encoder.layer
    ],
}
CHANGES |= {
    "scale": lambda m: setattr(m.encoder.layer[0].attention.self, "scaling", 1.0),
    "eps": lambda m: setattr(m.encoder.layer[0].output.LayerNorm, "eps", 1.0),
    "pruned": lambda m: prune(m.encoder.layer[1]),
    "transposed": lambda m: [
        setattr(p, "data", p.data.t()) for p in [m.encoder.layer[0].attention.self.key.weight]
    ],
}
UNFIT = {
    "replaced the forward": lambda m: setattr(dense(m), "forward", lambda x: x[..., :32]),
    "no instruction for": lambda m: setattr(
        m.encoder.layer[0].intermediate, "intermediate_act_fn", nn.Tanh().eval()
    ),
    "it calls hardtanh": lambda m: setattr(
        m.encoder.layer[0].intermediate, "intermediate_act_fn", nn.ReLU6().eval()
    ),
    "it holds a": lambda m: nn.utils.parametrize.register_parametrization(
        dense(m), "bias", nn.Tanh()
    ),
    "forward hook": lambda m: dense(m).register_forward_hook(lambda _, __, y: 2 * y),
}


def prune(layer):
    for parameter in layer.intermediate.dense.parameters():
        parameter.data = parameter.data[:32]
    layer.output.dense.weight.data = layer.output.dense.weight.data[:, :32]


@torch.no_grad()
@pytest.mark.parametrize("weights", [None, "q8_0"])
@pytest.mark.parametrize("name", [*CHANGES, *UNFIT])
def test_a_later_change_is_noticed(name, weights, runs):
    model, twin = models = pair(make(), weights=weights)
    before = twin(IDS)[0]
    for each in models:
        (CHANGES | UNFIT)[name](each)
    runs.clear()
    ours = twin(IDS)[0]
    assert_match(ours, model(IDS)[0], 0.1 if weights else 1e-5)
    assert not torch.allclose(ours, before, atol=1e-3)
    if weights and name in CHANGES:
        assert_match(ours, pair(model, weights=weights)[1](IDS)[0], 0.005)
    assert runs


@torch.no_grad()
def test_a_large_model_sees_any_write_at_once_and_its_quantized_copy_soon():
    model = make(hidden_size=256, intermediate_size=2048)
    models = [model, pair(model)[1], pair(model, weights="q8_0")[1]]
    for each in models:
        each(IDS)
        dense(each).weight.data[100, 1] = 900
    assert_alike(models[:2], IDS)
    assert_match(models[2](IDS.repeat(40, 1))[0][:3], model(IDS)[0], 0.3)
    for each in models:
        dense(each).weight.data.neg_()
    assert_match(models[2](IDS)[0], model(IDS)[0], 0.3)


def windowed(module, q, k, v, mask, **options):
    near = (torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])).abs() < 8
    return nn.functional.scaled_dot_product_attention(q, k, v, near).transpose(1, 2), None


BERT = transformers.models.bert.modeling_bert


@torch.no_grad()
@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("what", ["registry", "class", "encoder", "function", "torch"])
def test_code_that_another_library_has_replaced_runs(what, before, monkeypatch):
    def replace():
        attention, encoder = BERT.BertSelfAttention.forward, BERT.BertEncoder.forward
        if what == "registry":
            monkeypatch.setitem(BERT.ALL_ATTENTION_FUNCTIONS._global_mapping, "sdpa", windowed)
        elif what == "class":
            monkeypatch.setattr(
                BERT.BertSelfAttention,
                "forward",
                lambda self, x, *a, **k: attention(self, x * (x.shape[1] // 8 + 1), *a, **k),
            )
        elif what == "encoder":
            monkeypatch.setattr(
                BERT.BertEncoder,
                "forward",
                lambda self, x, **k: encoder(self, self.layer[0](x), **k),
            )
        elif what == "function":
            monkeypatch.setattr(
                BERT, "apply_chunking_to_forward", lambda f, _, __, x: f(x) * (x.shape[1] // 8 + 1)
            )
        else:
            monkeypatch.setattr(nn.functional, "linear", lambda x, w, b: 2 * x @ w.T + b)

    model, ids = make(), IDS.view(1, -1)
    plain = model(ids)[0]
    if before:
        replace()
    models = pair(model)
    if not before:
        models[1](ids)
        replace()
    assert_alike(models, ids)
    assert not torch.allclose(model(ids)[0], plain, atol=0.01)


@pytest.mark.parametrize("reason", UNFIT)
def test_the_report_says_why_a_stack_is_left(reason):
    model = make()
    UNFIT[reason](model)
    assert reason in accelerate(model).left["encoder.layer"]


@torch.no_grad()
def test_an_adapter_runs_and_its_merged_weights_are_taken(runs):
    config = peft.LoraConfig(target_modules=["query"], init_lora_weights=False)
    models = []
    for each in pair(make()):
        torch.manual_seed(0)
        models.append(peft.get_peft_model(each, config).eval())
    assert_alike(models, IDS)
    assert not stacks(runs)
    assert_alike([each.merge_and_unload() for each in models], IDS)
    assert len(stacks(runs)) == 1
