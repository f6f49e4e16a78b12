"""nn.TransformerEncoderLayer as a program. No probe can see into its attention's function."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ._arguments import Call, Signature
from ._explain import are_close
from ._known_code import UnfitError
from ._program import ACTIVATIONS, Builder, Instruction, Kind, Parameters, Program, matrix_of
from ._run import run, unpadded
from ._swapped import class_of
from ._trace import check_unchanged, norm_instruction


def _activation_of(layer: Any) -> int:
    x = torch.cat(
        [torch.linspace(-6, 6, 97, device="cpu"), torch.tensor([-1e4, 1e4], device="cpu")]
    ).float()
    if not isinstance(layer.activation, nn.Module) or not list(layer.activation.parameters()):
        for number, function in ACTIVATIONS.items():
            if are_close(function(x), layer.activation(x.clone())):
                return number
    raise UnfitError("its activation is not one that fusenorm has")


def program_of(layer: Any, signature: Signature) -> Program:
    check_unchanged(layer)
    attention, width = layer.self_attn, signature.width
    kinds = [
        class_of(each)
        for each in (
            attention,
            layer.linear1,
            layer.linear2,
            layer.dropout,
            layer.dropout1,
            layer.dropout2,
        )
    ]
    if (
        kinds != [nn.MultiheadAttention, *[nn.Linear] * 2, *[nn.Dropout] * 3]
        or attention.in_proj_weight is None
        or attention.bias_k is not None
        or attention.add_zero_attn
        or (attention.embed_dim, len(attention.out_proj.weight), len(layer.linear2.weight))
        != (width,) * 3
    ):
        raise UnfitError("its parts are not torch's usual ones")
    builder = Builder(width)

    def linear(module: Any, x: int, activation: int = 0) -> int:
        return builder.add(
            Instruction(Kind.LINEAR, x, own=matrix_of(module), activation=activation),
            len(module.weight),
        )

    def attend(x: int) -> int:
        copy = attention.quantized_copy() if hasattr(attention, "quantized_copy") else None
        own = Parameters(attention._parameters, "in_proj_weight", "in_proj_bias", copy, 3 * width)
        q, k, v = (
            builder.add(Instruction(Kind.LINEAR, x, own=own._replace(first=i * width)))
            for i in range(3)
        )
        instruction = Instruction(
            Kind.ATTENTION, q, k, v, head_dim=attention.head_dim, scale=attention.head_dim**-0.5
        )
        return linear(attention.out_proj, builder.add(instruction))

    def normalize(norm: Any, x: int) -> int:
        if not (instruction := norm_instruction(norm, x, width)):
            raise UnfitError("its norms are not ones that fusenorm has")
        return builder.add(instruction)

    x = 0
    for norm, branch in (
        (layer.norm1, attend),
        (
            layer.norm2,
            lambda x: linear(layer.linear2, linear(layer.linear1, x, _activation_of(layer))),
        ),
    ):
        x = builder.add(
            Instruction(Kind.ADD, x, branch(normalize(norm, x) if layer.norm_first else x))
        )
        x = x if layer.norm_first else normalize(norm, x)
    return builder.finish()


def run_layer(layer: Any, program: Program, x: Tensor, padding: Any, skips: bool) -> Tensor | None:
    """In any of the layouts that it takes. `padding` is its src_key_padding_mask."""
    if x.is_nested:  # nn.TransformerEncoder's fast path has dropped the padding.
        if padding is not None or not layer.self_attn.batch_first:
            return None
        lengths, dense = [len(each) for each in x.unbind()], x.to_padded_tensor(0.0)
        y = run_layer(
            layer,
            program,
            dense,
            torch.arange(dense.shape[1]) >= torch.tensor(lengths)[:, None],
            True,
        )
        return (
            None
            if y is None
            else torch.nested.as_nested_tensor([row[:n] for row, n in zip(y, lengths, strict=True)])
        )
    rows = x[None] if x.dim() == 2 else x if layer.self_attn.batch_first else x.transpose(0, 1)
    mask = None
    if padding is not None:
        if type(padding) is not Tensor or padding.shape != rows.shape[3 - x.dim() : 2]:
            return None
        seen = padding == 0
        if (
            not (padding.dtype is torch.bool or (seen | (padding == -math.inf)).all())
            or not seen.any(-1).all()
        ):
            return None
        mask = seen.contiguous().view(torch.uint8).view(len(rows), 1, 1, -1)
    call = Call(Signature(x.dtype, 0, ()), (mask, None, None), None)
    y = run(layer, [program], [call], rows, unpadded(mask, rows) if skips else None)
    if y is None or rows is x:
        return y
    return y[0] if x.dim() == 2 else y.transpose(0, 1).contiguous()
