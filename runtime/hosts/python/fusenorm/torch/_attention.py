"""Attention by itself, in a module that is not taken whole."""

from typing import Any

import torch
from torch import Tensor

from .._attention import attention
from ._known_code import is_known
from ._modes import is_plain

_LEAST_WORK = (
    1 << 19
)  # Multiplications for a sequence. With fewer, torch's one call for the batch wins.


def attend(
    theirs: Any,
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    attention_mask: Any = None,
    **options: Any,
) -> Any:
    """As transformers' own sdpa function, which runs any call that we would not win."""
    mask = attention_mask
    if not (
        q.dim() == 4
        and q.numel() * k.shape[-2] >= _LEAST_WORK * len(q)
        and _is_ours(theirs, q, k, v, mask, options)
    ):
        return theirs(module, q, k, v, mask, **options)
    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    causal = options.get("is_causal")
    causal = (
        mask is None
        and queries > 1
        and (getattr(module, "is_causal", True) if causal is None else causal)
    )
    if (causal and keys != queries) or k.shape[1] * getattr(
        module, "num_key_value_groups", 1
    ) != heads:
        return theirs(module, q, k, v, mask, **options)
    y = q.new_empty(batch, queries, heads * v.shape[3])
    masks = [None] * batch if mask is None else mask[:, 0].expand(batch, queries, keys)
    for i, (own_q, own_k, own_v) in enumerate(
        zip(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), strict=True)
    ):
        attention(
            own_q,
            own_k,
            own_v,
            causal=bool(causal),
            mask=masks[i],
            scale=options.get("scaling"),
            out=y[i],
            narrow=q.dtype is not torch.float32,
        )
    return y.view(batch, queries, heads, -1), None


def _is_ours(
    theirs: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, options: dict[str, Any]
) -> bool:
    return (
        getattr(theirs, "__name__", "") == "sdpa_attention_forward"
        and is_known(theirs)
        and not any(options.get(name) is not None for name in ("position_bias", "softcap"))
        and not options.get("dropout")
        and options.get("scaling") != 0
        and all(
            is_plain(each)
            and each.dtype is q.dtype
            and not each.requires_grad
            and each.dim() == 4
            and len(each) == len(q)
            for each in (q, k, v)
        )
        and k.shape[1:3] == v.shape[1:3]
        and (
            mask is None
            or (
                type(mask) is Tensor
                and mask.dtype is torch.bool
                and mask.dim() == 4
                and mask.shape[1] == 1
            )
        )
    )
