"""accelerate on small random decoders, with transformers' own caches and generate."""

import _thread
import copy
import functools
import operator
import signal

import pytest
import torch
import transformers
from accelerated import IDS, MASKS, assert_alike, assert_match, make, pair
from fusenorm import _native

WINDOWS = {"sliding_window": 4, "layer_types": ["sliding_attention", "full_attention"]}
FAMILIES = {
    "llama": {},
    "qwen2": {"use_sliding_window": True} | WINDOWS,
    "qwen3": {"head_dim": 32},
    "gemma2": {"head_dim": 16, "attn_logit_softcapping": 0.5, "attn_implementation": "eager"}
    | WINDOWS,
    "gemma3_text": {"head_dim": 16} | WINDOWS,
    "phi3": {"partial_rotary_factor": 0.5},
    "glm": {"head_dim": 16},
}


def decoder(family="llama"):
    return make(
        family,
        transformers.AutoModelForCausalLM,
        num_key_value_heads=1,
        bos_token_id=0,
        eos_token_id=None,
        **FAMILIES[family],
    )


def generated(model, **options):
    torch.manual_seed(0)
    options = {"inputs": IDS, "attention_mask": MASKS["left"], "max_new_tokens": 6} | options
    result = model.generate(**options, output_logits=True, return_dict_in_generate=True)
    return result.sequences, torch.stack(result.logits)


def assert_same_text(models, **options):
    (ids, logits), (our_ids, our_logits) = (generated(each, **options) for each in models)
    assert torch.equal(our_ids, ids)
    assert_match(our_logits, logits)


@torch.no_grad()
@pytest.mark.parametrize("family", FAMILIES)
def test_a_token_is_one_native_call_and_padded_positions_keep_their_values(family, runs):
    models = pair(decoder(family))
    for mask in MASKS.values():
        assert_alike(models, IDS, attention_mask=mask)
    runs.clear()
    assert_same_text(models)
    assert runs == [(2, 27)] + [(2, 3)] * 5


@pytest.mark.parametrize("family", ["llama", "gemma3_text"])
@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 3},
        {"do_sample": True, "num_return_sequences": 2},
        {"inputs": IDS[:1].repeat(1, 2), "attention_mask": None, "prompt_lookup_num_tokens": 3},
        {"inputs": IDS[:1], "attention_mask": None, "max_new_tokens": 90},
        {"cache_implementation": "static"},
        {"use_cache": False},
    ],
    ids=["beams", "sampling", "assisted", "long", "static cache", "no cache"],
)
def test_every_way_to_generate_gives_torchs_tokens(family, options, runs):
    assert_same_text(pair(decoder(family)), **options)
    assert runs


@torch.no_grad()
def test_a_cache_that_is_kept_cropped_or_shared_is_never_overwritten():
    results = []
    for model in pair(decoder()):
        cache = transformers.DynamicCache()
        for piece in (IDS[:, :4], IDS[:, 4:6]):
            model(piece, past_key_values=cache)
        branch = copy.copy(cache)
        branch.layers = list(map(copy.copy, cache.layers))
        model(IDS[:, 6:7], past_key_values=cache)
        kept = cache.layers[0].keys
        model(IDS[:, 7:8], past_key_values=branch)
        cache.crop(-2)
        logits = [model(IDS[:, 7:], past_key_values=each).logits for each in (cache, branch)]
        results.append([kept, *logits])
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("family", ["llama", "gemma3_text", "bert", "t5"])
def test_16_bits_are_no_further_from_float32_than_torch_is(family, dtype, runs):
    model = (
        decoder(family)
        if family in FAMILIES
        else make(family, d_ff=64, d_kv=16, num_decoder_layers=2)
    ).to(dtype)
    inputs = {"input_ids": IDS.repeat(1, 5)} | (
        {"decoder_input_ids": IDS} if family == "t5" else {}
    )
    exact = copy.deepcopy(model).float()(**inputs)[0]
    theirs, ours = (each(**inputs)[0] for each in pair(model))
    assert ours.dtype is dtype and runs
    assert (ours - exact).norm() <= 1.02 * (theirs - exact).norm()


@torch.no_grad()
def test_hidden_states_and_hooks_get_each_layers_result():
    models = pair(decoder())
    torch.testing.assert_close(
        *(each(IDS, output_hidden_states=True).hidden_states for each in models),
        rtol=1e-4,
        atol=1e-4,
    )
    for each in models:
        each.model.layers[0].register_forward_hook(lambda _, __, y: 2 * y)
    assert_same_text(models)


@torch.no_grad()
def test_ctrl_c_leaves_the_cache_as_it_was(monkeypatch, request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may ignore it.
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    twin, cache, real = pair(decoder())[1], transformers.DynamicCache(), _native.run_programs
    twin(IDS, past_key_values=cache)

    def interrupted(*arguments):
        # Both are in C, so Python cannot handle the signal between them.
        return list(
            map(operator.call, [_thread.interrupt_main, functools.partial(real, *arguments)])
        )

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(_native, "run_programs", interrupted)
        twin(IDS.repeat(1, 20), past_key_values=cache)
    assert [layer.get_seq_length() for layer in cache.layers] == [9, 9]
    assert twin(IDS, past_key_values=cache).logits.isfinite().all()


@torch.no_grad()
def test_attention_is_taken_by_itself_in_a_block_that_is_not(monkeypatch):
    from fusenorm.torch import _attention

    calls, real = [], _attention.attention
    monkeypatch.setattr(_attention, "attention", lambda *a, **k: calls.append(1) or real(*a, **k))
    models = pair(make("olmo", clip_qkv=0.5, num_key_value_heads=1))
    ids = IDS[:2].repeat(1, 20)
    assert_alike(models, ids)
    assert_alike(models, ids, attention_mask=ids % 5 != 0)
    assert len(calls) == 8
