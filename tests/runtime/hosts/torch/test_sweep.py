"""Every architecture of transformers that runs small, with accelerate against without."""

import collections
import contextlib
import copy
import inspect
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import fusenorm.torch
import torch
import transformers
from fusenorm import _native
from torch.utils._pytree import tree_leaves
from transformers.models.auto import modeling_auto as auto

TASKS = {
    "model": auto.MODEL_MAPPING_NAMES,
    "generate": auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    "classify": auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
}
KINDS = {
    "width": "hidden_size d_model n_embd dim embed_dim embedding_size emb_dim projection_dim "
    "q_lora_rank kv_lora_rank hidden_size_per_layer_input",
    "inner": "intermediate_size d_ff n_inner ffn_dim encoder_ffn_dim decoder_ffn_dim "
    "hidden_dim ffn_hidden_size moe_intermediate_size shared_expert_intermediate_size"
    " shared_intermediate_size",
    "layers": "num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers "
    "num_decoder_layers depth",
    "heads": "num_attention_heads num_heads n_head n_heads encoder_attention_heads "
    "decoder_attention_heads",
    "head_dim": "head_dim d_kv",
    "experts": "num_experts num_local_experts n_routed_experts",
    "used": "num_experts_per_tok top_k_experts",
    "one": "n_group topk_group first_k_dense_replace",
    "window": "sliding_window",
    "vocabulary": "vocab_size vocab_size_per_layer_input",
    "image": "image_size",
}
KIND_OF = {name: kind for kind, names in KINDS.items() for name in names.split()}
COMMON = {"inner": 128, "experts": 4, "used": 2, "one": 1, "window": 6, "vocabulary": 200}
# The sizes that each kind of setting is cut to. The first of these that runs counts.
RECIPES = [
    COMMON | {"width": 64, "layers": 2, "heads": 4, "head_dim": 16, "image": 64},
    COMMON | {"width": 256, "layers": 4, "heads": 2},
    COMMON | {"layers": 2},
]
IDS = torch.arange(36).view(3, 12) * 5 % 97 + 10
RIGHT = (torch.arange(12) < torch.tensor([[12], [7], [3]])).long()


def small_config(kind, recipe):
    usual, settings = kind(), {}
    for name, value in usual.to_dict().items():
        if type(value) is int and value > recipe.get(KIND_OF.get(name), value):
            settings[name] = recipe[KIND_OF[name]]
        elif name == "depths" and type(value) is list:
            settings[name] = [1] * len(value)
        elif name == "num_key_value_heads" and type(value) is int and "heads" in recipe:
            settings[name] = min(
                value, recipe["heads"] // (1 if value == usual.num_attention_heads else 2)
            )
        elif name in ("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"):
            settings[name] = {"p": 1, "e": 2}.get(name[0], 0)
        elif isinstance(value, dict) and isinstance(
            getattr(usual, name, None), transformers.PretrainedConfig
        ):
            settings[name] = small_config(type(getattr(usual, name)), recipe)
    return kind(**settings)


def build(family, name, recipe):
    kind, config = (
        getattr(transformers, name),
        small_config(transformers.CONFIG_MAPPING[family], recipe),
    )
    with torch.device("meta"):
        assert sum(each.numel() for each in kind(copy.deepcopy(config)).parameters()) < 30e6
    torch.manual_seed(0)
    model = kind(config).float().eval()
    for module in model.modules():  # So that each layer matters.
        if type(module) is torch.nn.Linear:
            module.weight.normal_(0, module.in_features**-0.5)
        if type(module) is torch.nn.Linear or "Norm" in type(module).__name__:
            for vector in module.parameters(recurse=False):
                vector += 0.1 * torch.randn_like(vector) if vector.dim() == 1 else 0
    return model


def inputs_of(model):
    names, config = inspect.signature(model.forward).parameters, model.config
    inputs = {}
    if "input_ids" in names:
        inputs = {"input_ids": IDS.where(RIGHT == 1, 1), "attention_mask": RIGHT}
    if "pixel_values" in names and (
        not inputs or (type(model).__name__.endswith("Model") and hasattr(model, "logit_scale"))
    ):
        vision = getattr(config, "vision_config", config)
        size = getattr(vision, "image_size", 64)
        inputs["pixel_values"] = torch.randn(
            3, getattr(vision, "num_channels", 3), *((size, size) if type(size) is int else size)
        )
    elif not inputs and "input_values" in names:
        inputs["input_values"] = torch.randn(3, 2000)
    elif not inputs and "input_features" in names:
        inputs["input_features"] = torch.randn(
            1, config.num_mel_bins, 2 * config.max_source_positions
        )
    if "decoder_input_ids" in names:
        inputs["decoder_input_ids"] = IDS[: len(next(iter(inputs.values()))), :5]
    return inputs


def results(model, task, inputs):
    torch.manual_seed(0)
    if task == "generate":
        left = {"inputs": IDS.where(RIGHT.flip(1) == 1, 1), "attention_mask": RIGHT.flip(1)}
        found = model.generate(
            **left,
            max_new_tokens=3,
            do_sample=False,
            output_logits=True,
            return_dict_in_generate=True,
        ).logits
    else:
        found = model(**inputs)
    return [
        each
        for each in tree_leaves(found)
        if isinstance(each, torch.Tensor) and each.is_floating_point() and each.numel()
    ]


@torch.no_grad()
def outcome(task, family, name):
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for recipe in RECIPES:
        with contextlib.suppress(Exception):
            model = build(family, name if isinstance(name, str) else name[0], recipe)
            inputs = inputs_of(model)
            theirs = results(model, task, inputs)
            if theirs and all(each.isfinite().all() for each in theirs):
                break
    else:
        return "does not build or run"
    real, instructions = _native.run_programs, []
    _native.run_programs = lambda *arguments: real(*arguments) and not instructions.append(1)
    try:
        report = fusenorm.torch.accelerate(model)
        ours = results(model, task, inputs)
        for a, b in zip(ours, theirs, strict=True):
            assert (a - b).abs().max() <= 1e-3 * b.abs().max(), "the answer changed"
        whole, taken = (
            any("stack of" in what for what in report.swapped.values()),
            bool(instructions),
        )
        fusenorm.torch.accelerate(model, "q8_0")
        assert all(each.isfinite().all() for each in results(model, task, inputs))
    except Exception as error:
        return f"FAULT in {name}: {error!r}"
    finally:
        _native.run_programs = real
    return "whole blocks" if whole and taken else "parts" if instructions else "nothing to take"


def test_no_architecture_changes_its_answer_or_raises():
    cases = [(task, *each) for task, names in TASKS.items() for each in names.items()]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        found = list(pool.map(outcome, *zip(*cases, strict=True)))
    counts = collections.Counter((case[0], each) for case, each in zip(cases, found, strict=True))
    print(*sorted(counts.items()), sep="\n")
    assert not [each for each in found if each.startswith("FAULT")]
    assert counts["model", "whole blocks"] > 50
