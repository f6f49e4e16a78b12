"""The settings and tensors that llama.cpp wants of some architectures, at any size."""

from typing import Any, NamedTuple

from .random_gguf import Checkpoint, Tensor

Tensors = dict[str, Tensor]


class Sizes(NamedTuple):
    layers: int
    vocabulary: int
    width: int
    heads: int
    kv_heads: int
    head_dim: int
    inner: int
    experts: int = 0
    used: int = 0
    spread: float = 0.02


def norms(width: int, *names: str) -> Tensors:
    return {f"{name}.weight": Tensor((width,), 0.05, 1) for name in names}


def matrices(sizes: Sizes, **shapes: tuple[int, ...]) -> Tensors:
    return {f"{name}.weight": Tensor(shape, sizes.spread) for name, shape in shapes.items()}


def attention(sizes: Sizes, gated: bool = False) -> Tensors:
    queries, keys = sizes.heads * sizes.head_dim, (sizes.kv_heads * sizes.head_dim, sizes.width)
    q = (queries * (2 if gated else 1), sizes.width)
    return matrices(sizes, attn_q=q, attn_k=keys, attn_v=keys, attn_output=(sizes.width, queries))


def mlp(sizes: Sizes, suffix: str = "", *experts: int) -> Tensors:
    up, down = (*experts, sizes.inner, sizes.width), (*experts, sizes.width, sizes.inner)
    return matrices(
        sizes, **{f"ffn_gate{suffix}": up, f"ffn_up{suffix}": up, f"ffn_down{suffix}": down}
    )


def mixture(sizes: Sizes) -> Tensors:
    router = Tensor((sizes.experts, sizes.width), sizes.spread, kind="F32")
    return mlp(sizes, "_exps", sizes.experts) | {"ffn_gate_inp.weight": router}


def checkpoint(
    architecture: str, sizes: Sizes, layers: list[Tensors], more: dict[str, Any]
) -> Checkpoint:
    settings = {
        "block_count": len(layers),
        "vocab_size": sizes.vocabulary,
        "context_length": 131072,
        "embedding_length": sizes.width,
        "feed_forward_length": sizes.inner,
        "attention.head_count": sizes.heads,
        "attention.head_count_kv": sizes.kv_heads,
        "attention.key_length": sizes.head_dim,
        "attention.value_length": sizes.head_dim,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 500000.0,
    }
    if sizes.experts:
        settings |= {
            "expert_count": sizes.experts,
            "expert_used_count": sizes.used,
            "expert_feed_forward_length": sizes.inner,
        }
    table = sizes.vocabulary, sizes.width
    # Large embeddings keep the tokens apart, so that routers spread them.
    tensors = (
        {"token_embd.weight": Tensor(table, 4)}
        | matrices(sizes, output=table)
        | norms(sizes.width, "output_norm")
    )
    for i, layer in enumerate(layers):
        tensors |= {f"blk.{i}.{name}": tensor for name, tensor in layer.items()}
    return Checkpoint(architecture, settings | more, tensors)


def llama(sizes: Sizes) -> Checkpoint:
    layer = attention(sizes) | mlp(sizes) | norms(sizes.width, "attn_norm", "ffn_norm")
    return checkpoint("llama", sizes, [layer] * sizes.layers, {})


def qwen3moe(sizes: Sizes) -> Checkpoint:
    layer = attention(sizes) | mixture(sizes) | norms(sizes.width, "attn_norm", "ffn_norm")
    layer |= norms(sizes.head_dim, "attn_q_norm", "attn_k_norm")
    return checkpoint("qwen3moe", sizes, [layer] * sizes.layers, {})


def gpt_oss(sizes: Sizes) -> Checkpoint:
    layer = attention(sizes) | mixture(sizes)
    layer |= {
        name.replace("weight", "bias"): Tensor(tensor.shape[:-1], 5 * sizes.spread, kind="F32")
        for name, tensor in layer.items()
    }
    layer |= norms(sizes.width, "attn_norm", "post_attention_norm") | {
        "attn_sinks.weight": Tensor((sizes.heads,), 1)
    }
    return checkpoint("gpt-oss", sizes, [layer] * sizes.layers, {"attention.sliding_window": 128})


def qwen35moe(sizes: Sizes) -> Checkpoint:
    """Three layers of four are delta nets, with twice the attention's heads at half their width."""
    width, dim, heads = sizes.width, sizes.head_dim // 2, 2 * sizes.heads
    values, channels = heads * dim, 2 * heads * dim
    common = (
        mixture(sizes) | mlp(sizes, "_shexp") | norms(width, "attn_norm", "post_attention_norm")
    )
    common["ffn_gate_inp_shexp.weight"] = Tensor((width,), sizes.spread)
    full = attention(sizes, gated=True) | norms(sizes.head_dim, "attn_q_norm", "attn_k_norm")
    recurrent = matrices(
        sizes,
        attn_qkv=(channels, width),
        attn_gate=(values, width),
        ssm_out=(width, values),
        ssm_alpha=(heads, width),
        ssm_beta=(heads, width),
    )
    recurrent |= norms(dim, "ssm_norm") | {
        "ssm_conv1d.weight": Tensor((channels, 4), 0.5, kind="F32"),
        "ssm_dt.bias": Tensor((heads,), 1, -2),
        "ssm_a": Tensor((heads,), 0.1, -0.5),
    }
    layers = [common | (full if i % 4 == 3 else recurrent) for i in range(sizes.layers)]
    pairs = sizes.head_dim // 8
    more = {
        "expert_shared_feed_forward_length": sizes.inner,
        "rope.dimension_count": 2 * pairs,
        "rope.dimension_sections": [(pairs + 2 - i) // 3 for i in range(3)] + [0],
        "ssm.conv_kernel": 4,
        "ssm.inner_size": values,
        "ssm.state_size": dim,
        "ssm.time_step_rank": heads,
        "ssm.group_count": sizes.heads,
    }
    return checkpoint("qwen35moe", sizes, layers, more)
