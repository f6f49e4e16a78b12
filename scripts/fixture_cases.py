"""The checkpoints that make_fixtures.py writes: one per family, and variants of each."""

from dataclasses import dataclass, field
from typing import Any

ABSENT = object()

# No width is a multiple of a vector's, and each epsilon is large enough to matter.
COMMON: dict[str, Any] = {
    "vocab_size": 37,
    "hidden_size": 20,
    "num_attention_heads": 2,
    "num_hidden_layers": 2,
    "max_position_embeddings": 40,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}


def rope(kind: str = "default", theta: float = 300.0, **settings: Any) -> dict[str, Any]:
    return {"rope_type": kind, "rope_theta": theta, **settings}


ROTARY = COMMON | {
    "intermediate_size": 27,
    "num_key_value_heads": 1,
    "rms_norm_eps": 1e-2,
    "rope_parameters": rope(),
}
GROUPED = ROTARY | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6}
GEMMA = GROUPED | {"sliding_window": 5, "query_pre_attn_scalar": 3, "final_logit_softcapping": 4.0}
SLIDING, FULL = "sliding_attention", "full_attention"

BASES: dict[str, dict[str, Any]] = {
    "gpt2": COMMON | {"model_type": "gpt2", "layer_norm_epsilon": 1e-2},
    "bert": COMMON
    | {"model_type": "bert", "intermediate_size": 27, "layer_norm_eps": 1e-2, "type_vocab_size": 3},
    "llama": ROTARY | {"model_type": "llama"},
    "qwen2": ROTARY | {"model_type": "qwen2"},
    "qwen3": GROUPED | {"model_type": "qwen3"},
    "gemma2": GEMMA | {"model_type": "gemma2", "attn_logit_softcapping": 2.0},
    "gemma3": GEMMA
    | {
        "model_type": "gemma3_text",
        "layer_types": [SLIDING, FULL],
        "rope_parameters": {SLIDING: rope(theta=50.0), FULL: rope("linear", factor=4.0)},
    },
}


@dataclass
class Variant:
    name: str  # "base.what"
    edits: dict[str, Any] = field(default_factory=dict)  # To the saved config.json.
    same: bool = False  # Another spelling of the base, which must give its output.
    weights: dict[str, Any] = field(
        default_factory=dict
    )  # Settings that need weights of their own.
    shard_size: str = ""
    token_types: bool = False


def absent(*keys: str) -> dict[str, Any]:
    return dict.fromkeys(keys, ABSENT)


LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
OLD_ROPE = absent("rope_parameters") | {"rope_theta": 300}
WINDOW = absent("layer_types") | {"sliding_window": 4, "max_window_layers": 1}
SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "dtype": "bfloat16"}
ONE_HEAD = SMALL | {"num_attention_heads": 1, "num_key_value_heads": 1}
MANY_HEADS = SMALL | {"num_attention_heads": 64, "num_key_value_heads": 32, "head_dim": 2}
SPARSE_TEXT = {"model_type": "gemma3_text", "vocab_size": 37, "hidden_size": 8, "head_dim": 4} | {
    "intermediate_size": 9,
    "num_hidden_layers": 6,
    "sliding_window": 5,
    "rope_scaling": {"rope_type": "linear", "factor": 8.0},
}
VISION = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1} | {
    "num_hidden_layers": 1,
    "image_size": 4,
    "patch_size": 2,
}
MULTIMODAL = absent(*BASES["gemma3"]) | {
    "model_type": "gemma3",
    "dtype": "bfloat16",
    "text_config": SPARSE_TEXT,
    "vision_config": VISION,
    "mm_tokens_per_image": 4,
}

VARIANTS = [
    *(
        Variant(f"gpt2.{name}", {"activation_function": name}, same=True)
        for name in ("gelu_fast", "gelu_accurate", "gelu_pytorch_tanh")
    ),
    *(
        Variant(f"gpt2.{name}", {"activation_function": name})
        for name in ("gelu", "quick_gelu", "relu")
    ),
    Variant("gpt2.defaults", absent("layer_norm_epsilon", "activation_function", "n_inner")),
    Variant("gpt2.unscaled_scores", {"scale_attn_weights": False}),
    Variant("gpt2.scaled_by_layer", {"scale_attn_by_inverse_layer_idx": True}),
    Variant("gpt2.bare_infinity", {"unused": [float("inf"), float("nan"), "\u00e9"]}, same=True),
    Variant(
        "gpt2.untied_f16", weights={"n_inner": 13, "tie_word_embeddings": False, "dtype": "float16"}
    ),
    Variant("bert.gelu_python", {"hidden_act": "gelu_python"}, same=True),
    Variant("bert.gelu_new", {"hidden_act": "gelu_new"}),
    Variant("bert.defaults", absent("layer_norm_eps", "hidden_act")),
    Variant("bert.absolute", {"position_embedding_type": "absolute"}, same=True),
    Variant("bert.token_types", token_types=True),
    Variant("llama.swish", {"hidden_act": "swish"}, same=True),
    Variant("llama.gelu", {"hidden_act": "gelu"}),
    Variant("llama.defaults", absent("rope_parameters", "rms_norm_eps", "hidden_act", "head_dim")),
    Variant("llama.nulls", {"head_dim": None, "rope_scaling": None}, same=True),
    Variant("llama.stale_dtype", absent("dtype") | {"torch_dtype": "bfloat16"}, same=True),
    Variant("llama.stored_head_wins", {"tie_word_embeddings": True}, same=True),
    Variant("llama.window_is_not_its_setting", {"sliding_window": 4}, same=True),
    Variant("llama.old_rope", OLD_ROPE | {"rope_scaling": None}, same=True),
    Variant("llama.nested_theta_wins", {"rope_theta": 7.0}, same=True),
    Variant("llama.linear", {"rope_parameters": rope("linear", factor=3.0)}),
    Variant("llama.old_linear", OLD_ROPE | {"rope_scaling": {"type": "linear", "factor": 3}}),
    Variant("llama.llama3", {"rope_parameters": rope("llama3", **LLAMA3)}),
    Variant("llama.old_llama3", OLD_ROPE | {"rope_scaling": {"rope_type": "llama3", **LLAMA3}}),
    Variant("llama.rope_scaling_wins", {"rope_scaling": {"rope_type": "linear", "factor": 2.0}}),
    Variant(
        "llama.tied_bf16_shards",
        weights={"tie_word_embeddings": True, "dtype": "bfloat16"},
        shard_size="5KB",
    ),
    Variant(
        "llama.biases_f16",
        weights={"attention_bias": True, "mlp_bias": True, "head_dim": 14, "dtype": "float16"},
    ),
    Variant(
        "llama.f64_null_kv_heads",
        {"num_key_value_heads": None},
        weights=SMALL | {"num_key_value_heads": 2, "dtype": "float64"},
    ),
    Variant("qwen2.window", WINDOW | {"use_sliding_window": True}),
    Variant("qwen2.window_unused", WINDOW | absent("use_sliding_window"), same=True),
    Variant(
        "qwen2.layer_types", WINDOW | {"use_sliding_window": True, "layer_types": [SLIDING, FULL]}
    ),
    Variant("qwen2.default_kv_heads", absent("num_key_value_heads"), weights=MANY_HEADS),
    Variant("qwen3.window", WINDOW | {"use_sliding_window": True}),
    Variant(
        "qwen3.null_window",
        WINDOW | {"use_sliding_window": True, "sliding_window": None},
        same=True,
    ),
    Variant(
        "qwen3.biases_default_head_dim",
        absent("head_dim"),
        weights=ONE_HEAD | {"head_dim": 128, "attention_bias": True},
    ),
    Variant("gemma2.null_caps", {"attn_logit_softcapping": None, "final_logit_softcapping": None}),
    Variant("gemma2.default_caps", absent("attn_logit_softcapping", "final_logit_softcapping")),
    Variant("gemma2.defaults", absent("query_pre_attn_scalar", "sliding_window")),
    Variant(
        "gemma2.old",
        OLD_ROPE
        | absent("layer_types", "tie_word_embeddings", "hidden_activation")
        | {"hidden_act": "relu"},
        same=True,
    ),
    Variant("gemma2.default_head_dim", absent("head_dim"), weights=ONE_HEAD | {"head_dim": 256}),
    Variant(
        "gemma3.old",
        OLD_ROPE
        | absent("layer_types", "_sliding_window_pattern")
        | {
            "sliding_window_pattern": 2,
            "rope_local_base_freq": 50,
            "rope_scaling": {"rope_type": "linear", "factor": 4.0},
        },
        same=True,
    ),
    Variant(
        "gemma3.outer_original_is_ignored",
        {
            "original_max_position_embeddings": 4096,
            "rope_parameters": {FULL: rope("llama3", **LLAMA3), SLIDING: rope("llama3", **LLAMA3)},
        },
    ),
    Variant(
        "gemma3.outer_original_is_no_default",
        OLD_ROPE
        | {
            "original_max_position_embeddings": 4096,
            "rope_scaling": {"rope_type": "llama3", "factor": 8.0}
            | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
        },
    ),
    Variant(
        "llama.outer_original_wins",
        {"original_max_position_embeddings": 128, "rope_parameters": rope("llama3", **LLAMA3)},
    ),
    Variant("gemma3.attention_cap_is_ignored", {"attn_logit_softcapping": 1.0}, same=True),
    Variant("gemma3.default_rope_and_cap", absent("rope_parameters", "final_logit_softcapping")),
    Variant("gemma3.default_pattern", absent("layer_types")),
    Variant("gemma3.multimodal", {"text_config": SPARSE_TEXT}, weights=MULTIMODAL),
    Variant(
        "gemma3.multimodal_own_head",
        absent("tie_word_embeddings")
        | {
            "text_config": SPARSE_TEXT
            | {"tie_word_embeddings": False, "final_logit_softcapping": 1.0}
        },
        weights=MULTIMODAL,
    ),
]
