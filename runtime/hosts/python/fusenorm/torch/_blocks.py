"""Reads a host's layers as the executor's blocks, and checks that they compute the same."""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import _native
from ._families import Family
from ._modules import Fused

# In the order of fusenorm_activation.
_ACTIVATIONS = (
    functional.gelu,
    functools.partial(functional.gelu, approximate="tanh"),
    lambda x: x * torch.sigmoid(1.702 * x),
    functional.silu,
    functional.relu,
)
_HOSTS = ("torch.nn.modules.", "transformers.models.", "transformers.activations")
_TOLERANCE = 1e-4


class UnfitError(Exception):
    """Says why the layers stay with the host."""


class _Shape(NamedTuple):
    hidden: int
    intermediate: int
    heads: int
    head_dim: int
    pre_norm: bool
    eps: float
    activation: int


class Blocks:
    """A packed copy of some layers, which threads may share."""

    def __init__(self, shape: _Shape, parts: list[Any], weights: str | None) -> None:
        self.hidden = shape.hidden
        self._model = _native.Model.from_blocks(parts, *shape, weights)
        self._idle: list[_native.Session] = []

    def __call__(self, rows: Tensor, lengths: list[int], unpadded: list[int]) -> Tensor:
        """`rows` is dense, and holds the sequences end to end, each with its padding last."""
        try:
            session = self._idle.pop()
        except IndexError:
            session = None
        if session is None or session.context() < max(lengths):
            session = _native.Session(self._model, max(512, 1 << max(lengths).bit_length()), False)
        result = torch.empty_like(rows)
        session.step_blocks(_dense(rows), self.hidden, lengths, unpadded, result)
        self._idle.append(session)
        return result


def pack(family: Family, layers: Sequence[nn.Module], weights: str | None) -> Blocks:
    """Raises UnfitError unless float32 blocks give what the layers do in inference."""
    modules = [module for layer in layers for module in layer.modules()]
    training = [module for module in modules if module.training]
    try:
        for module in training:
            module.training = False
        with torch.no_grad(), torch.device("cpu"), torch.autocast("cpu", enabled=False):
            for module in modules:
                _check_module(module)
            shapes, parts = zip(*(_read_layer(family, layer) for layer in layers), strict=True)
            if len(set(shapes)) > 1:
                raise UnfitError("its layers differ in shape or settings")
            blocks = Blocks(shapes[0], list(parts), None)
            _compare(blocks, family, layers)
            if weights is None:
                return blocks
            del blocks
            return Blocks(shapes[0], list(parts), weights)
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise UnfitError(f"its layers cannot be read as blocks ({error})") from error
    finally:
        for module in training:
            module.training = True


def batch_first(family: Family, layer: nn.Module) -> bool:
    return bool(getattr(operator.attrgetter(family.attention)(layer), "batch_first", True))


def _class_of(module: nn.Module) -> type:
    return (
        vars(type(module)).get("original", type(module))
        if isinstance(module, Fused)
        else type(module)
    )


def _check_module(module: nn.Module) -> None:
    """The probe is not enough: an adapter, say, may start as zeros."""
    kind = _class_of(module)
    if not kind.__module__.startswith(_HOSTS):
        raise UnfitError(f"it holds a {kind.__module__}.{kind.__name__}")
    if "forward" in vars(module):
        raise UnfitError(f"something has replaced the forward of a {kind.__name__}")
    if getattr(module, "is_causal", False) or getattr(module, "is_decoder", False):
        raise UnfitError("it is a decoder")
    attention = getattr(getattr(module, "config", None), "_attn_implementation", None)
    if attention not in (None, "eager", "sdpa"):
        raise UnfitError(f"its attention is {attention}, and not eager or sdpa")
    for parameter in module.parameters(recurse=False):
        if type(parameter) not in (nn.Parameter, Tensor):
            raise UnfitError(f"its weights are of type {type(parameter).__name__}")
        if not parameter.is_cpu or parameter.dtype is not torch.float32:
            raise UnfitError(
                f"its weights are {parameter.dtype} on {parameter.device}, "
                "and not torch.float32 on cpu"
            )


def _read_layer(family: Family, layer: nn.Module) -> tuple[_Shape, list[tuple[Any, Any]]]:
    """Its shape, and its parts in the order that from_blocks takes."""

    def at(path: str) -> Any:
        return operator.attrgetter(path)(layer)

    def pair(module: Any) -> tuple[Any, Any]:
        return module.weight, module.bias

    attention, (up, activation, down) = at(family.attention), map(at, family.mlp)
    first_norm, second_norm = map(at, family.norms)
    if not all(_class_of(norm) is nn.LayerNorm for norm in (first_norm, second_norm)):
        raise UnfitError("its norms are not LayerNorm")
    if first_norm.eps != second_norm.eps or not first_norm.eps > 0:
        raise UnfitError("its norms do not share a positive eps")
    if family.projections:
        qkv = [pair(getattr(attention, name)) for name in family.projections]
    else:
        biases = [None] * 3 if attention.in_proj_bias is None else attention.in_proj_bias.chunk(3)
        qkv = list(zip(attention.in_proj_weight.chunk(3), biases, strict=True))
    parts = [pair(first_norm), *qkv, *map(pair, (at(family.output), second_norm, up, down))]
    taken = sum(each.numel() for part in parts for each in part if each is not None)
    if taken < sum(each.numel() for each in layer.parameters()):
        raise UnfitError("its layers have weights that a block has no place for")
    heads = getattr(attention, family.heads)
    shape = _Shape(
        hidden=up.weight.shape[1],
        intermediate=up.weight.shape[0],
        heads=heads,
        head_dim=qkv[0][0].shape[0] // heads,
        pre_norm=bool(at(family.pre_norm) if isinstance(family.pre_norm, str) else family.pre_norm),
        eps=first_norm.eps,
        activation=_activation_index(activation),
    )
    return shape, [(_dense(weight), _dense(bias)) for weight, bias in parts]


def _dense(tensor: Any) -> Any:
    """Weights that are mapped from a file may be misaligned."""
    if tensor is None:
        return None
    tensor = tensor.detach().contiguous()
    return tensor.clone() if tensor.data_ptr() % tensor.element_size() else tensor


def _activation_index(activation: Any) -> int:
    x = torch.cat([torch.linspace(-6, 6, 97), torch.tensor([-1e4, -30, 30, 1e4])]).float()
    y = activation(x.clone())
    for index, known in enumerate(_ACTIVATIONS):
        if torch.allclose(y, known(x), rtol=1e-6, atol=2e-6):  # type: ignore[operator]
            return index
    name = getattr(activation, "__name__", type(activation).__name__)
    raise UnfitError(f"its activation, {name}, is not one of the executor's")


def _compare(blocks: Blocks, family: Family, layers: Sequence[nn.Module]) -> None:
    batch, tokens = 2, 7
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(batch, tokens, blocks.hidden, generator=generator, dtype=torch.float32)
    ours = blocks(x.flatten(0, 1), [tokens] * batch, [tokens] * batch).view_as(x)
    axis = 0 if batch_first(family, layers[0]) else 1
    theirs = x.movedim(0, axis)
    for layer in layers:
        theirs = layer(theirs, None)
    error = float((ours - theirs.movedim(axis, 0)).abs().max() / theirs.abs().max())
    if not error <= _TOLERANCE:
        raise UnfitError(f"on a probe input, blocks differ from it by {error:.2g} of its largest")
