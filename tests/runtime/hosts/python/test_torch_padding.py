"""accelerate skips padding only where the result cannot depend on it."""

import pytest
import torch
import transformers
from accelerated import IDS, MASKS, assert_alike, make, pair


def classifiers(family, **settings):
    return pair(make(family, transformers.AutoModelForSequenceClassification, **settings))


def padded(side, pad=1):
    return {"input_ids": IDS.where(MASKS[side] == 1, pad), "attention_mask": MASKS[side]}


@torch.no_grad()
@pytest.mark.parametrize(
    ("family", "side", "pad", "skips"),
    [
        ("bert", "right", 1, True),
        ("mpnet", "right", 1, True),  # By its parts.
        ("qwen3", "right", 1, True),
        ("qwen3", "left", 1, True),
        ("bert", "left", 1, False),  # It reads the first position.
        ("bert", "holes", 1, False),
        ("qwen3", "right", 2, False),  # It takes the padding for text, and reads the last position.
        ("convbert", "right", 1, False),  # It mixes neighbours.
    ],
)
def test_a_classifier_skips_padding_that_it_does_not_read(family, side, pad, skips, runs):
    models = classifiers(family, num_key_value_heads=2)
    for _ in range(2):
        runs.clear()
        assert_alike(models, **padded(side, pad))
    assert any(tokens == MASKS[side].sum() for _, tokens in runs) == skips


@torch.no_grad()
def test_whatever_can_see_the_padding_gets_torchs_values():
    model, twin = classifiers("bert")
    twin(**padded("right"))
    torch.testing.assert_close(
        *(
            each(**padded("right"), output_hidden_states=True).hidden_states
            for each in (twin, model)
        ),
        rtol=1e-4,
        atol=1e-4,
    )
    seen = []
    for each in (model, twin):
        each.bert.register_forward_hook(lambda _, __, output: seen.append(output[0]))
        each(**padded("right"))
    torch.testing.assert_close(*seen, rtol=1e-4, atol=1e-4)
    assert_alike(
        pair(make("bert", transformers.AutoModelForTokenClassification)), **padded("right")
    )
