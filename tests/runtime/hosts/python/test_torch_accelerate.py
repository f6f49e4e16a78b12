"""accelerate on small random encoders, against the same models without it."""

import copy
import gc
import os
import pickle
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from accelerated import (
    IDS,
    MASKS,
    RIGHT,
    assert_alike,
    assert_match,
    dense,
    make,
    pair,
    randomized,
    stacks,
)
from expected import tensor
from fusenorm.torch import accelerate, unpatch
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore:.*[nN]ested")


@torch.no_grad()
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta", "distilbert", "modernbert"])
def test_text_encoders_match_at_every_position(family, attention, runs):
    models = pair(make(family, attn_implementation=attention, local_attention=4))
    for mask in MASKS.values():
        assert_alike(models, IDS, attention_mask=mask, token_type_ids=0 * IDS)
    assert stacks(runs) == [IDS.numel()] * len(MASKS)


@torch.no_grad()
@pytest.mark.parametrize("activation", ["gelu", "gelu_new", "quick_gelu", "silu", "relu"])
def test_vit_and_whisper_match_with_each_activation(activation, runs):
    assert_alike(pair(make("vit", hidden_act=activation, qkv_bias=False)), tensor(2, 3, 8, 8))
    models = pair(make("whisper", activation_function=activation))
    assert_alike(models, tensor(2, 80, 20), decoder_input_ids=IDS[:2])
    assert [each for each in runs if each[1] in (10, 20)][:1] == [(2, 10)]
    assert runs.count((1, 20)) == 2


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
    assert len(runs) == 10
    torch.testing.assert_close(
        *(each(x, nn.Transformer.generate_square_subsequent_mask(9)) for each in models)
    )
    assert len(runs) == 10


@torch.no_grad()
def test_long_batches_match_across_groups(runs):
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
    assert runs == [(2, mask.sum())]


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
        with torch.overrides.BaseTorchFunctionMode():
            twin(x)
        with torch.autocast("cpu"):
            twin(x)
        twin.train()(x)
        twin.eval()
        linear.train()
        twin(x)
        linear.eval()
        assert seen == [1] and not stacks(runs)
        assert_alike(models, x)
    twin.requires_grad_(False)
    assert_alike(models, x)
    assert len(stacks(runs)) == 2


@torch.no_grad()
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_any_mask_means_what_it_does_to_torch(attention, runs):
    models, x = pair(make(attn_implementation=attention)), tensor(3, 9, 32)
    causal = torch.ones(3, 1, 9, 9, dtype=torch.bool).tril()
    for mask in (
        causal,
        tensor(3, 1, 1, 9),
        RIGHT * torch.tensor([[1], [0], [1]]),
        causal.expand(3, 2, 9, 9),
    ):
        assert_alike(models, IDS, attention_mask=mask)
    assert len(stacks(runs)) == (3 if attention == "sdpa" else 2)  # Eager attention adds a bool.
    assert_alike([each.encoder for each in models], x, is_causal=True)
    assert_alike([each.encoder.layer[0] for each in models], x)
    runs.clear()
    assert_alike([each.double() for each in models], IDS)
    assert not runs
    assert_alike([each.float() for each in models], IDS)
    assert len(runs) == 1


@torch.no_grad()
def test_torchs_encoder_refuses_a_mask_of_another_batch_and_runs_an_override():
    layer = nn.TransformerEncoderLayer(32, 1, 64, batch_first=True)
    models = pair(randomized(nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)))
    for each in models:
        with pytest.raises((AssertionError, RuntimeError), match="key_padd"):
            each(tensor(3, 9, 32), src_key_padding_mask=RIGHT[1:2] == 0)
        each.layers[0]._sa_block = lambda x, *_, **__: 3 * x
    assert_alike(models, tensor(3, 9, 32))


@torch.no_grad()
@pytest.mark.parametrize("weights", [None, "q8_0"])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_weights_may_be_misaligned_or_transposed_in_memory(weights, order, runs):
    model = make()
    for parameter in model.encoder.parameters():
        axes = order if parameter.dim() == 2 else (0,)
        stored = parameter.permute(axes).contiguous()
        moved = torch.frombuffer(
            bytearray(b"\0\0" + stored.numpy().tobytes()), dtype=torch.float32, offset=2
        )
        parameter.data = moved.view(stored.shape).permute(axes)
    plain = model(IDS)[0]
    accelerate(model, weights)
    assert_match(model(IDS)[0], plain, 0.02 if weights else 1e-5)
    assert bool(stacks(runs)) == (order == (0, 1))


def test_the_report_says_what_was_taken_and_what_to_expect():
    model = make().train()
    random = torch.get_rng_state()
    report = accelerate(model)
    stack = "stack of 2 BertLayer, in float32"
    assert report.swapped == {
        "encoder.layer": stack,
        "embeddings.LayerNorm": "LayerNorm",
        "pooler.dense": "Linear, in float32",
    }
    assert accelerate(model) == report and not report.left
    assert all(each.training for each in model.modules())
    assert torch.equal(torch.get_rng_state(), random)
    assert str(accelerate(make().bfloat16())).startswith("expect a large gain")
    assert str(accelerate(make().to("meta"), "q8_0")).startswith("expect little gain")
    report = accelerate(make(intermediate_size=40), "q8_0")
    assert report.swapped["encoder.layer.1.intermediate.dense"] == "Linear, in q8_0"
    assert "32 does not divide its 40 inputs" in report.left["encoder.layer.1.output.dense"]


@torch.no_grad()
def test_nothing_is_kept_alive():
    twin = pair(make(), weights="q8_0")[1]
    twin(IDS)
    gc.collect()
    gc.disable()
    try:
        weight, whole = weakref.ref(dense(twin).weight), weakref.ref(twin.encoder)
        twin.to("meta")
        assert weight() is None
        del twin
        assert whole() is None
    finally:
        gc.enable()


@torch.no_grad()
def test_a_child_runs_that_was_forked_while_another_thread_was_in_the_model():
    twin, done = pair(make(), weights="q8_0")[1], threading.Event()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # torch's own threads would hang the child.

    @torch.no_grad()
    def keep_busy():
        while not done.is_set():
            twin(IDS)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_busy)
        try:
            for _ in range(5):
                if (child := os.fork()) == 0:
                    signal.alarm(10)
                    os._exit(int(not twin(IDS)[0].isfinite().all()))
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
            torch.set_num_threads(threads)


@torch.no_grad()
def test_torchs_dynamic_quantizer_still_finds_the_linear_layers():
    models = [torch.ao.quantization.quantize_dynamic(each, {nn.Linear}) for each in pair(make())]
    assert "Quantized" in repr(dense(models[1]))
    assert_match(*(each(IDS)[0] for each in models), 0.02)


@torch.no_grad()
def test_an_encoder_that_0_1_0_pickled_loads_and_is_accelerated(runs):
    model = make()

    class AsThen:
        def __reduce__(self):
            from fusenorm.torch._accelerate import new_accelerated

            return new_accelerated, (type(model.encoder), None, False), model.encoder.__getstate__()

    assert_alike([model.encoder, pickle.loads(pickle.dumps(AsThen()))], tensor(3, 9, 32))
    assert stacks(runs) == [27]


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
    assert len(stacks(runs)) == 3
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
def test_export_and_compile_record_the_layers():
    model, twin = pair(make("vit"))
    exported = torch.export.export(twin, (tensor(2, 3, 8, 8),)).module()
    assert_alike((model, exported), tensor(2, 3, 8, 8, seed=1))
    assert_alike((model, torch.compile(twin, backend="eager", fullgraph=True)), tensor(2, 3, 8, 8))
