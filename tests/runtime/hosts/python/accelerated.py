"""Small random transformers, with accelerate and without."""

import copy

import torch
import transformers
from expected import tensor
from fusenorm.torch import accelerate

IDS = torch.arange(3 * 9).view(3, 9) + 3
RIGHT = (torch.arange(9) < torch.tensor([[9], [4], [1]])).long()
MASKS = {"none": None, "right": RIGHT, "left": RIGHT.flip(1), "holes": (IDS % 4 != 0).long()}


def randomized(model):
    for seed, (name, parameter) in enumerate(model.named_parameters()):
        parameter.data = tensor(*parameter.shape, seed=seed) / 6 + (
            "norm" in name.lower() and "weight" in name
        )
    return model.eval()


def make(family="bert", kind=transformers.AutoModel, **settings):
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
    }.get(family, {"intermediate_size": 64, "vocab_size": 50, "pad_token_id": 1})
    config = transformers.AutoConfig.for_model(family, **sizes | settings)
    return randomized(kind.from_config(config))


def pair(model, **options):
    twin = copy.deepcopy(model)
    accelerate(twin, **options)
    return model, twin


def stacks(runs):
    """The tokens of each call that ran both layers."""
    return [tokens for programs, tokens in runs if programs == 2]


def dense(model):
    return model.encoder.layer[1].output.dense


def assert_match(ours, theirs, share=1e-5):
    assert (ours.shape, ours.stride()) == (theirs.shape, theirs.stride())
    assert (ours - theirs).abs().max() <= share * theirs.abs().max()


def assert_alike(models, *arguments, **keywords):
    theirs, ours = (each(*arguments, **keywords) for each in models)
    assert_match(*(each if isinstance(each, torch.Tensor) else each[0] for each in (ours, theirs)))
