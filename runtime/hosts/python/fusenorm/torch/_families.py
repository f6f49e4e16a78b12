"""The encoders that accelerate knows: where each keeps its layers, and a layer its parts."""

import dataclasses
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

Call = tuple[Tensor, Tensor | None, dict[str, Any]]
"""A layer's hidden states, its mask, and its other arguments."""

# What transformers hands down to its layers and they do not read. Any other argument might matter.
_PASSED_ON = ("position_ids", "token_type_ids", "use_cache", "num_items_in_batch")


def _transformers_call(
    hidden_states: Any, attention_mask: Any = None, *more: Any, **rest: Any
) -> Call:
    for name in _PASSED_ON:
        rest.pop(name, None)
    return hidden_states, attention_mask, rest | {str(i): each for i, each in enumerate(more)}


def _torch_call(src: Any, src_key_padding_mask: Any = None, **rest: Any) -> Call:
    padding = src_key_padding_mask
    return src, None if padding is None else padding[..., None, None, :], rest


@dataclasses.dataclass(frozen=True)
class Family:
    layers: str
    """The attribute that holds them. Each of the following is a path within one."""
    attention: str
    projections: tuple[str, ...]
    """Within the attention: query, key and value. None are named if they are its in_proj."""
    heads: str
    """Within the attention too."""
    output: str
    mlp: tuple[str, str, str]
    """Up, activation and down."""
    norms: tuple[str, str]
    """The attention's and the MLP's."""
    pre_norm: bool | str = False
    read_call: Callable[..., Call] = _transformers_call


_QKV = "q_proj", "k_proj", "v_proj"
_BERT = Family(
    layers="layer",
    attention="attention.self",
    projections=("query", "key", "value"),
    heads="num_attention_heads",
    output="attention.output.dense",
    mlp=("intermediate.dense", "intermediate.intermediate_act_fn", "output.dense"),
    norms=("attention.output.LayerNorm", "output.LayerNorm"),
)
_DISTILBERT = Family(
    layers="layer",
    attention="attention",
    projections=("q_lin", "k_lin", "v_lin"),
    heads="n_heads",
    output="attention.out_lin",
    mlp=("ffn.lin1", "ffn.activation", "ffn.lin2"),
    norms=("sa_layer_norm", "output_layer_norm"),
)
_VIT = Family(
    layers="layers",
    attention="attention",
    projections=_QKV,
    heads="num_attention_heads",
    output="attention.o_proj",
    mlp=("mlp.fc1", "mlp.activation_fn", "mlp.fc2"),
    norms=("layernorm_before", "layernorm_after"),
    pre_norm=True,
)
_WHISPER = Family(
    layers="layers",
    attention="self_attn",
    projections=_QKV,
    heads="num_heads",
    output="self_attn.out_proj",
    mlp=("fc1", "activation_fn", "fc2"),
    norms=("self_attn_layer_norm", "final_layer_norm"),
    pre_norm=True,
)
_TORCH = Family(
    layers="layers",
    attention="self_attn",
    projections=(),
    heads="num_heads",
    output="self_attn.out_proj",
    mlp=("linear1", "activation", "linear2"),
    norms=("norm1", "norm2"),
    pre_norm="norm_first",
    read_call=_torch_call,
)

# By folder and name, so that transformers need not be installed.
_TRANSFORMERS = {
    ("bert", "BertEncoder"): _BERT,
    ("roberta", "RobertaEncoder"): _BERT,
    ("xlm_roberta", "XLMRobertaEncoder"): _BERT,
    ("distilbert", "Transformer"): _DISTILBERT,
    ("vit", "ViTModel"): _VIT,
    ("whisper", "WhisperEncoder"): _WHISPER,
}


def family_of(encoder: type) -> Family | None:
    """Of the class whose forward loops over the layers. A subclass may do more between them."""
    if encoder is nn.TransformerEncoder:
        return _TORCH
    folder = encoder.__module__.removeprefix("transformers.models.").rpartition(".")[0]
    return _TRANSFORMERS.get((folder, encoder.__name__))
