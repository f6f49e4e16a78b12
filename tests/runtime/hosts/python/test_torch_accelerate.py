"""accelerate on small random encoders, against the same models without it."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import peft
import pytest
import torch
import transformers
from expected import tensor
from fusenorm.torch import _watch, accelerate, unpatch
from fusenorm.torch._blocks import Blocks
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*[nN]ested")

IDS = torch.arange(3 * 9).view(3, 9) + 3
RIGHT = (torch.arange(9) < torch.tensor([[9], [4], [1]])).long()
MASKS = {"none": None, "right": RIGHT, "left": RIGHT.flip(1), "holes": (IDS % 4 != 0).long()}


@pytest.fixture
def runs(monkeypatch):
    """Grows by one whenever the executor runs a stack, other than on the probe."""
    seen, real = [], Blocks.__call__

    def counted(self, rows, lengths, unpadded):
        if lengths != [7, 7]:
            seen.append(len(rows))
        return real(self, rows, lengths, unpadded)

    monkeypatch.setattr(Blocks, "__call__", counted)
    return seen


def randomized(model):
    for seed, (name, parameter) in enumerate(model.named_parameters()):
        parameter.data = tensor(*parameter.shape, seed=seed) / 6 + (
            "norm" in name.lower() and "weight" in name
        )
    return model.eval()


def make(family="bert", **settings):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {
        "distilbert": {"hidden_dim": 64, "vocab_size": 50},
        "vit": {"intermediate_size": 64, "image_size": 8, "patch_size": 4},
        "whisper": {
            "encoder_ffn_dim": 64,
            "max_source_positions": 10,
            "decoder_layers": 1,
            "decoder_attention_heads": 2,
        },
    }.get(family, {"intermediate_size": 64, "vocab_size": 50})
    config = transformers.AutoConfig.for_model(family, **sizes | settings)
    return randomized(transformers.AutoModel.from_config(config))


def pair(model, **options):
    twin = copy.deepcopy(model)
    assert sum("stack of" in what for what in accelerate(twin, **options).swapped.values()) == 1
    return model, twin


def assert_match(ours, theirs, share=1e-5):
    assert (ours.shape, ours.stride()) == (theirs.shape, theirs.stride())
    assert (ours - theirs).abs().max() <= share * theirs.abs().max()


def assert_alike(models, *arguments, **keywords):
    theirs, ours = (each(*arguments, **keywords) for each in models)
    assert_match(*(each if isinstance(each, torch.Tensor) else each[0] for each in (ours, theirs)))


@torch.no_grad()
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta", "distilbert"])
def test_text_encoders_match_at_every_position(family, attention, runs):
    models = pair(make(family, attn_implementation=attention))
    for mask in MASKS.values():
        assert_alike(models, IDS, attention_mask=mask, token_type_ids=0 * IDS)
    assert runs == [IDS.numel()] * len(MASKS)


@torch.no_grad()
@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "quick_gelu", "silu", "relu"])
def test_vit_and_whisper_match_with_each_activation(activation, runs):
    assert_alike(pair(make("vit", hidden_act=activation, qkv_bias=False)), tensor(2, 3, 8, 8))
    models = pair(make("whisper", activation_function=activation))
    assert_alike(models, tensor(2, 80, 20), decoder_input_ids=IDS[:2])
    assert runs == [10, 20]


@torch.no_grad()
@pytest.mark.parametrize(
    "options",
    [{}, {"norm_first": True, "activation": "gelu"}, {"batch_first": False}, {"bias": False}],
)
def test_torchs_encoder_matches_on_its_fast_and_slow_paths(options, runs):
    layer = nn.TransformerEncoderLayer(32, 2, 64, **{"batch_first": True} | options)
    models = pair(randomized(nn.TransformerEncoder(layer, 2, nn.LayerNorm(32))))
    x = tensor(3, 9, 32) if layer.self_attn.batch_first else tensor(9, 3, 32)
    for mask in MASKS.values():
        padding = None if mask is None else mask == 0
        torch.testing.assert_close(*(each(x, src_key_padding_mask=padding) for each in models))
    assert_alike(models, tensor(9, 32), src_key_padding_mask=RIGHT[1] == 0)
    assert len(runs) == 5
    torch.testing.assert_close(
        *(each(x, nn.Transformer.generate_square_subsequent_mask(9)) for each in models)
    )
    assert len(runs) == 5


@torch.no_grad()
def test_long_batches_match_across_chunks_and_sessions(runs):
    models = pair(make(max_position_embeddings=700))
    for tokens in (200, 700, 3):
        mask = torch.arange(tokens) <= torch.tensor([[tokens], [tokens // 2], [0], [tokens - 2]])
        assert_alike(models, inputs_embeds=tensor(4, tokens, 32), attention_mask=mask)
    assert len(runs) == 3


@torch.no_grad()
def test_skipping_the_padding_gives_zeros_there(runs):
    model, twin = pair(make(), skip_padding=True)
    mask = MASKS["holes"]
    assert_match(twin(IDS, mask)[0], model(IDS, mask)[0] * mask[..., None])
    assert runs == [mask.sum()]


@torch.no_grad()
def test_q8_0_is_close_and_no_other_name_is_taken():
    model, twin = pair(make(), weights="q8_0")
    assert 1e-4 < (twin(IDS)[0] - model(IDS)[0]).abs().max() < 0.1
    with pytest.raises(ValueError, match="weights is 'int8'"):
        accelerate(model, "int8")
    with pytest.raises(TypeError, match=r"such as its \.model"):
        accelerate(type("Pipeline", (), {"model": model})())


@pytest.mark.parametrize("family", ["bert", "vit"])
def test_the_layers_run_whenever_more_than_their_result_is_wanted(family, runs):
    model, twin = models = pair(make(family, attn_implementation="eager"))
    x = IDS if family == "bert" else tensor(2, 3, 8, 8)
    for each in models:
        each(x)[0].pow(3).sum().backward()
    for ours, theirs in zip(twin.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=1e-3, atol=1e-3)
    with torch.no_grad():
        for name in ("hidden_states", "attentions", "hidden_states"):
            torch.testing.assert_close(
                *(each(x, **{f"output_{name}": True})[name] for each in models),
                rtol=1e-4,
                atol=1e-4,
            )
        seen, linear = [], next(each for each in twin.modules() if isinstance(each, nn.Linear))
        with linear.register_forward_hook(lambda *_: seen.append(1)):
            twin(x)
        with nn.modules.module.register_module_forward_pre_hook(lambda *_: None):
            twin(x)
        with torch.autocast("cpu"):
            twin(x)
        twin.train()(x)
        twin.eval()
        linear.train()
        twin(x)
        linear.eval()
        assert seen == [1] and not runs
        assert_alike(models, x)
    twin.requires_grad_(False)
    assert_alike(models, x)
    assert len(runs) == 2


@torch.no_grad()
def test_an_unusual_mask_or_a_single_layer_gets_the_original(runs):
    models, x = pair(make()), tensor(3, 9, 32)
    causal = torch.ones(3, 1, 9, 9, dtype=torch.bool).tril()
    for mask in (
        causal,
        tensor(3, 1, 1, 9),
        causal.expand(3, 2, 9, 9),
        RIGHT * torch.tensor([[1], [0], [1]]),
    ):
        assert_alike(models, IDS, attention_mask=mask)
    assert_alike([each.encoder for each in models], x, is_causal=True)
    assert_alike([each.encoder.layer[0] for each in models], x)
    assert_alike([each.double() for each in models], IDS)
    assert not runs
    assert_alike([each.float() for each in models], IDS)
    assert len(runs) == 1


@torch.no_grad()
def test_weights_may_be_misaligned_or_transposed_in_memory(runs):
    model = make()
    for parameter in dense(model).parameters():
        stored = bytearray(b"\0" + parameter.t().contiguous().numpy().tobytes())
        parameter.data = (
            torch.frombuffer(stored, dtype=torch.float32, offset=1).view(parameter.shape[::-1]).t()
        )
    plain = model(IDS)[0]
    accelerate(model)
    assert_match(model(IDS)[0], plain)
    assert len(runs) == 1


def dense(model):
    return model.encoder.layer[1].output.dense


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
UNFIT = {
    "differ from it by": lambda m: setattr(m.encoder.layer[0].attention.self, "scaling", 1.0),
    "share a positive eps": lambda m: setattr(m.encoder.layer[0].output.LayerNorm, "eps", 1.0),
    "replaced the forward": lambda m: setattr(dense(m), "forward", lambda x: x[..., :32]),
    "activation, Tanh": lambda m: setattr(
        m.encoder.layer[0].intermediate, "intermediate_act_fn", nn.Tanh()
    ),
    "it holds a": lambda m: nn.utils.parametrize.register_parametrization(
        dense(m), "bias", nn.Tanh()
    ),
    "forward hook": lambda m: dense(m).register_forward_hook(lambda _, __, y: 2 * y),
}


@torch.no_grad()
@pytest.mark.parametrize("name", [*CHANGES, *UNFIT])
def test_a_later_change_is_noticed(name, runs):
    models = pair(make())
    before = models[1](IDS)[0]
    for each in models:
        (CHANGES | UNFIT)[name](each)
    assert_alike(models, IDS)
    assert not torch.allclose(models[1](IDS)[0], before, atol=1e-3)
    assert len(runs) == (3 if name in CHANGES else 1)


@torch.no_grad()
def test_a_large_stack_sees_a_wide_write_to_data_at_once_and_any_other_soon(monkeypatch):
    monkeypatch.setattr(_watch, "_BYTES_ALWAYS_SUMMED", 0)
    models = pair(make())
    for each in models:
        dense(each).weight.data.mul_(2)
    assert_alike(models, IDS)
    for each in models:
        dense(each).weight.data[0, 1] = 9
    assert_alike(models, IDS.repeat(40, 1))


@pytest.mark.parametrize("reason", UNFIT)
def test_the_report_says_why_a_stack_is_left(reason):
    model = make()
    UNFIT[reason](model)
    report = accelerate(model)
    assert reason in report.left["encoder.layer"]
    assert type(model.encoder) is transformers.models.bert.modeling_bert.BertEncoder
    assert report.swapped["encoder.layer.0.output.LayerNorm"] == "LayerNorm"


def test_the_report_has_the_stacks_and_the_remaining_norms():
    model = make().train()
    random = torch.get_rng_state()
    report = accelerate(model)
    stack = "stack of 2 BertLayer, in float32"
    assert report.swapped == {"encoder.layer": stack, "embeddings.LayerNorm": "LayerNorm"}
    assert accelerate(model) == report and not report.left
    assert all(each.training for each in model.modules())
    assert torch.equal(torch.get_rng_state(), random)
    assert "not in an encoder" in accelerate(make("whisper")).left["decoder.layers"]
    assert "decoder" in accelerate(make(is_decoder=True)).left["encoder.layer"]
    assert "bfloat16" in accelerate(make().bfloat16()).left["encoder.layer"]
    assert "meta" in accelerate(make().to("meta")).left["encoder.layer"]


@torch.no_grad()
def test_an_adapter_runs_and_its_merged_weights_are_packed(runs):
    config = peft.LoraConfig(target_modules=["query"], init_lora_weights=False)
    models = []
    for each in pair(make()):
        torch.manual_seed(0)
        models.append(peft.get_peft_model(each, config).eval())
    assert_alike(models, IDS)
    assert not runs
    assert_alike([each.merge_and_unload() for each in models], IDS)
    assert len(runs) == 1


@torch.no_grad()
@pytest.mark.parametrize("family", ["bert", "vit"])
def test_copying_saving_and_unpatching(family, tmp_path, runs):
    model, x = make(family), IDS if family == "bert" else tensor(2, 3, 8, 8)
    state, classes, plain = (
        model.state_dict(keep_vars=True),
        list(map(type, model.modules())),
        model(x)[0],
    )
    accelerate(model, "q8_0")
    after, y = model.state_dict(keep_vars=True), model(x)[0]
    assert list(after) == list(state) and all(after[key] is state[key] for key in state)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(twin(x)[0], y)
    assert len(runs) == 3
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModel.from_pretrained(tmp_path)
    assert loaded.config.architectures == [classes[0].__name__]
    unpatch(model)
    assert list(map(type, model.modules())) == classes
    assert b"fusenorm" not in pickle.dumps(model)
    assert torch.equal(model(x)[0], plain)
    assert_match(loaded(x)[0], plain)


@torch.inference_mode()
def test_threads_share_a_model_that_was_made_in_inference_mode(runs):
    model, twin = pair(make())

    @torch.inference_mode()
    def check(tokens):
        assert_alike((model, twin), IDS[:, :tokens])

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, [2, 9, 5, 3] * 8))
    assert len(runs) == 32


@torch.no_grad()
def test_export_records_the_layers():
    model, twin = pair(make("vit"))
    exported = torch.export.export(twin, (tensor(2, 3, 8, 8),)).module()
    assert_alike((model, exported), tensor(2, 3, 8, 8, seed=1))
