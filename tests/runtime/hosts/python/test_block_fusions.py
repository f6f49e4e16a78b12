"""RMSNorm with RoPE, norm-add-norm, adaLN and the L2 norm, and the models that use them."""

import expected
import fusenorm
import numpy as np
import pytest
import torch
import transformers
from expected import FLOATS, assert_close, assert_same, noise, tensor, wide
from transformers.models.gptj.modeling_gptj import rotate_every_two
from transformers.models.llama.modeling_llama import rotate_half


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rotated", [64, 20])
@pytest.mark.parametrize("interleaved", [False, True])
def test_rope_is_transformers_in_place_in_a_fused_row(dtype, rotated, interleaved):
    qkv, weight, angles = tensor(5, 9 * 64, dtype=dtype), tensor(64) / 2, tensor(5, rotated // 2)
    before, q = qkv.clone(), qkv[:, : 3 * 64].view(5, 3, 64)
    n = expected.rms_norm(q, weight)
    twice = angles.repeat_interleave(2, 1) if interleaved else angles.repeat(1, 2)
    cos, sin, part = wide(twice.cos())[:, None], wide(twice.sin())[:, None], n[..., :rotated]
    n[..., :rotated] = (
        part * cos + (rotate_every_two if interleaved else rotate_half)(part[None])[0] * sin
    )
    arguments = q, weight, angles.cos(), angles.sin()
    assert_close(fusenorm.rms_norm_rope(*arguments, interleaved=interleaved), n)
    assert fusenorm.rms_norm_rope(*arguments, interleaved=interleaved, out=q) is q
    assert_close(q, n)
    assert_same(qkv[:, 3 * 64 :], before[:, 3 * 64 :])


@pytest.mark.parametrize("dtype", FLOATS)
def test_norm_add_norm_has_the_bits_of_its_three_steps(dtype):
    x, residual, first, second = (
        tensor(*shape, dtype=dtype, seed=seed)
        for seed, shape in enumerate([(2, 9, 100), (2, 9, 100), (100,), (100,)])
    )
    total = residual + fusenorm.rms_norm(x, first, 0.1, weight_offset=1)
    y, ours = fusenorm.norm_add_norm(x, residual, first, second, 0.1, weight_offset=1)
    assert_same(ours, total)
    assert_same(y, fusenorm.rms_norm(total, second, 0.1, weight_offset=1))


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_each_sample_has_its_own_scale_and_shift(name):
    x, weight = tensor(3, 5, 40), tensor(40) / 2
    scale, _, shift = (tensor(3, 120) / 2).chunk(3, 1)
    want = getattr(expected, name)(x, weight) * (1 + wide(scale[:, None])) + wide(shift[:, None])
    assert_close(getattr(fusenorm, name)(x, weight, scale=scale, shift=shift[:, None]), want)
    y, _ = getattr(fusenorm, f"add_{name}")(x / 2, x / 2, weight, scale=scale, shift=shift)
    assert_close(y, want)


@pytest.mark.parametrize("size", [1, 1e-3, 1e25])
def test_l2_norm_adds_eps_to_the_sum_of_squares(size):
    x = noise(5, 70) * np.float32(size)
    assert_close(
        torch.from_numpy(fusenorm.l2_norm(x)),
        wide(x) / (wide(x).square().sum(1, True) + 1e-6).sqrt(),
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fusenorm.rms_norm_rope(x[0], None, x[0], x[0]), "x has shape"),
        (lambda x: fusenorm.rms_norm_rope(x, None, x[:, 0], x[:, 0]), "cos has shape"),
        (lambda x: fusenorm.rms_norm_rope(x, None, x[:, 0, :2], x[:, 0, :1]), "sin has shape"),
        (lambda x: fusenorm.layer_norm(x, scale=x[0]), "scale has shape"),
        (lambda x: fusenorm.layer_norm(x, shift=x), "shift has shape"),
        (lambda x: fusenorm.layer_norm(x[0, 0], shift=x[0, 0]), "x is one row"),
        (lambda x: fusenorm.norm_add_norm(x, x, x[0], None), "x_weight has shape"),
    ],
)
def test_a_wrong_shape_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(noise(2, 3, 8))


@torch.no_grad()
@pytest.mark.parametrize("family", ["qwen3", "gemma2", "gemma3_text"])
def test_a_prompt_past_the_window_and_several_key_blocks_is_transformers(family, tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 64, "vocab_size": 50}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    window = {"sliding_window": 150, "layer_types": ["sliding_attention", "full_attention"]}
    window |= {"use_sliding_window": True} if family == "qwen3" else {"query_pre_attn_scalar": 64}
    config = transformers.AutoConfig.for_model(family, **sizes, **window)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    for seed, parameter in enumerate(model.parameters()):
        if parameter.ndim == 1:
            parameter += 0.3 * tensor(*parameter.shape, seed=seed)
        else:
            parameter.copy_(tensor(*parameter.shape, seed=seed) / 8)
    model.save_pretrained(tmp_path)
    ids = np.random.default_rng(0).integers(3, 50, 450)
    logits = model.double().eval()(torch.from_numpy(ids)[None]).logits[0].numpy()
    ours = fusenorm.Model.load(tmp_path)
    assert ("norm_rope(" in ours.info.graph) == (family != "gemma2")
    assert ("norm_add_norm(" in ours.info.graph) == (family != "qwen3")
    session = ours.session(450)
    rows = [session.forward(part) for part in (ids[:440], *ids[440:, None])]
    np.testing.assert_allclose(np.concatenate(rows), logits, atol=1e-4 * abs(logits).max())
