"""Finds out what a module computes, by running a stand-in for it on a probe.

The stand-in's linear layers, norms and attention answer with noise, so no weight is read.
Whatever its code does between them has to be explained as one of a program's instructions.
"""

import functools
import math
import types
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from . import _modules
from ._arguments import Angles, Argument, Signature
from ._dataflow import Dataflow
from ._explain import ANGLES, Explainer, Known, are_close
from ._known_code import ChangedError, UnfitError, check_code, is_known
from ._program import Instruction, Kind, Parameters, Program
from ._routes import rerouted, uses_interface
from ._swapped import class_of
from ._watch import has_hook

_BATCH, _TOKENS = 2, 5
_MASK, _OTHER = -2, -3  # As sources.
_UNREAD = (
    "position_ids",
    "cache_position",
    "token_type_ids",
)  # Tensors that sdpa and eager attention ignore.


def norm_instruction(norm: Any, x: int, width: int) -> Instruction | None:
    """If it is a norm over that width that the kernels have."""
    kind, holder = class_of(norm), norm._parameters
    if isinstance(norm, _modules.RecognizedNorm) and norm.is_current():
        form = norm.fusenorm_form
        own = Parameters(holder, "weight" if form.weighted else None, None)
        return Instruction(
            Kind.RMS_NORM,
            x,
            own=own,
            head_dim=width,
            eps=float(getattr(norm, form.eps)),
            offset=float(form.offset),
        )
    if kind not in (nn.LayerNorm, nn.RMSNorm) or tuple(norm.normalized_shape) != (width,):
        return None
    if kind is nn.LayerNorm:
        return Instruction(
            Kind.LAYER_NORM, x, own=Parameters(holder), head_dim=width, eps=float(norm.eps)
        )
    eps = torch.finfo(torch.float32).eps if norm.eps is None else float(norm.eps)
    return Instruction(Kind.RMS_NORM, x, own=Parameters(holder, bias=None), head_dim=width, eps=eps)


def is_leaf(module: nn.Module) -> bool:
    return class_of(module) in (nn.Linear, nn.LayerNorm, nn.RMSNorm) or isinstance(
        module, _modules.RecognizedNorm
    )


def check_unchanged(root: nn.Module) -> None:
    for module in root.modules():
        if has_hook(module):
            raise ChangedError("it has a forward hook")
        if not isinstance(module, _modules.RecognizedNorm) or "forward" in vars(module):
            check_code(module)


def trace(module: nn.Module, signature: Signature) -> Program:
    """Raises UnfitError unless a program does all that the module does for such a call."""
    check_unchanged(module)
    try:
        with torch.no_grad():
            if signature.dtype is torch.float16:  # Some layers clamp in that type alone.
                _Tracer(signature, torch.float16).run(module)
            tracer = _Tracer(signature, torch.float32)
            return tracer.finish(module, tracer.run(module))
    except UnfitError:
        raise
    except Exception as error:  # The host's code may object to the probe in any way.
        raise UnfitError(f"it does not run on a probe ({type(error).__name__})") from error


class _Leaf(nn.Module):
    def __init__(self, module: Any, dtype: torch.dtype, answer: Any) -> None:
        super().__init__()
        if (weight := module._parameters.get("weight")) is not None:  # Some code reads its dtype.
            self.weight = torch.zeros((), dtype=dtype, device="cpu").expand(weight.shape)
        self.forward = functools.partial(answer, module)


def _reference(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scale: float, cap: float
) -> Tensor:
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q @ k.mT * scale
    scores = cap * torch.tanh(scores / cap) if cap else scores
    if mask is not None:
        scores = scores.masked_fill(~mask, -math.inf) if mask.dtype is torch.bool else scores + mask
    return (scores.softmax(-1) @ v).transpose(1, 2)


class _Tracer:
    """In another dtype than float32, it only looks at which ops run."""

    def __init__(self, signature: Signature, dtype: torch.dtype) -> None:
        self._dtype, self._flow = dtype, Dataflow()
        self._random = torch.Generator().manual_seed(0)
        self._x = self._flow.mark(self._noise(_BATCH, _TOKENS, signature.width), 0)
        self._mask: Tensor | None = None
        self._angles: tuple[Tensor, Tensor] | None = None
        self._arguments = {name: self._probe_for(kind) for name, kind in signature.others}
        self._explainer = Explainer(self._x, self._angles)
        self._used: set[nn.Module] = set()
        self._update: tuple[int, Tensor, Tensor] | None = None
        self._cached: tuple[int, int, int] | None = None

    def _noise(self, *shape: int) -> Tensor:
        return 2 * torch.randn(shape, generator=self._random, dtype=self._dtype, device="cpu")

    def _probe_for(self, kind: Any) -> Any:
        if kind in (Argument.MASK, Argument.BOOLEAN_MASK):
            noise = self._noise(_BATCH, 1, _TOKENS, _TOKENS)
            self._mask = (
                noise if kind is Argument.MASK else noise >= noise.median(-1, keepdim=True)[0]
            )
            return self._flow.mark(self._mask, _MASK)
        if isinstance(kind, Angles):
            angles = self._noise(_BATCH, _TOKENS, kind.width // 2).repeat(1, 1, 2)
            self._angles = (
                self._flow.mark(angles.cos(), ANGLES),
                self._flow.mark(angles.sin(), ANGLES),
            )
            return self._angles
        if kind is Argument.CACHE:
            return types.SimpleNamespace(update=self._extend)
        if kind is Argument.TENSOR:
            return self._flow.mark(self._noise(_BATCH, _TOKENS).long(), _OTHER)
        return kind

    def _stand_in(self, module: nn.Module) -> nn.Module:
        kind = class_of(module)
        if is_leaf(module):
            return _Leaf(module, self._dtype, self._linear if kind is nn.Linear else self._norm)
        if any(
            each is not None for each in (*module._parameters.values(), *module._buffers.values())
        ):
            raise UnfitError(
                f"its {kind.__name__} has weights that fusenorm has no instruction for"
            )
        twin: nn.Module = object.__new__(kind)
        parts = {name: each and self._stand_in(each) for name, each in module._modules.items()}
        vars(twin).update(vars(module), _modules=parts, training=False, _compiled_call_impl=None)
        vars(twin).update(
            _forward_hooks=OrderedDict(),
            _backward_hooks=OrderedDict(),
            _backward_pre_hooks=OrderedDict(),
        )
        if uses_interface(kind.forward):
            vars(twin)["forward"] = types.MethodType(rerouted(kind.forward, self._attend), twin)
        return twin

    def run(self, module: nn.Module) -> Any:
        twin = self._stand_in(module)
        positional = [value for name, value in self._arguments.items() if isinstance(name, int)]
        keywords = {name: value for name, value in self._arguments.items() if isinstance(name, str)}
        with self._flow:
            return twin(self._x, *positional, **keywords)

    def finish(self, module: nn.Module, returned: Any) -> Program:
        y, *rest = returned if type(returned) is tuple else [returned]
        if (
            any(each is not None for each in rest)
            or y.dim() != 3
            or y.shape[:2] != (_BATCH, _TOKENS)
        ):
            raise UnfitError("it returns more than a row for each token")
        builder = self._explainer.builder
        if self._explain(y)[0] != len(builder.widths) - 1 or not builder.instructions:
            raise UnfitError("its last instruction is not its result")
        if any(class_of(each) is nn.Linear and each not in self._used for each in module.modules()):
            raise UnfitError("some of its linear layers are for other calls")
        if not torch.equal(self._x.flatten(0, 1), self._explainer.known[0].rows) or (
            self._update and not self._cached
        ):
            raise UnfitError("it changes its arguments")
        return builder.finish()._replace(
            cached=self._cached, nones=len(rest) if type(returned) is tuple else None
        )

    def _explain(self, tensor: Tensor, scaled: bool = False) -> tuple[int, float, bool]:
        """Its value, a factor, and whether its heads come before its tokens."""
        if self._dtype is not torch.float32:
            return 0, 1, False
        sources = self._flow.sources_of(tensor)
        for heads_first in (
            (True, False) if tensor.dim() == 4 and tensor.shape[2] == _TOKENS else (False,)
        ):
            rows = _rows_of(tensor, heads_first)
            if found := self._explainer.explain(rows, sources, tensor.shape[-1], scaled):
                if not scaled:  # What follows can start from here.
                    self._remember(tensor, Known(rows.clone(), found[0]))
                return *found, heads_first
        raise UnfitError(
            "it does something between its layers that fusenorm has no instruction for"
        )

    def _remember(self, tensor: Tensor, known: Known) -> Tensor:
        self._explainer.known.append(known)
        return self._flow.mark(tensor, len(self._explainer.known) - 1)

    def _linear(self, linear: Any, x: Tensor) -> Tensor:
        with self._flow.paused():
            self._used.add(linear)
            value, _, heads_first = self._explain(x)
            outputs, inputs = linear.weight.shape
            if heads_first or x.shape[-1] != inputs or x.numel() != _BATCH * _TOKENS * inputs:
                raise UnfitError("a linear layer of it does not take a row for each token")
            y = self._noise(*x.shape[:-1], outputs)
            return self._remember(y, Known(_rows_of(y, False).clone(), value, linear))

    def _norm(self, norm: Any, x: Tensor) -> Tensor:
        with self._flow.paused():
            value, _, heads_first = self._explain(x)
            instruction = norm_instruction(norm, value, x.shape[-1])
            if instruction is None or not instruction.eps > 0:
                raise UnfitError(f"its {class_of(norm).__name__} is not a norm that fusenorm has")
            y = self._noise(*x.shape)
            return self._remember(
                y, Known(_rows_of(y, heads_first).clone(), self._explainer.builder.add(instruction))
            )

    def _extend(
        self, k: Tensor, v: Tensor, index: int, *_: Any, **__: Any
    ) -> tuple[Tensor, Tensor]:
        if self._update:
            raise UnfitError("it extends the cache twice")
        self._update = index, k, v
        return k, v

    def _attend(
        self,
        function: Any,
        module: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        attention_mask: Any = None,
        **options: Any,
    ) -> Any:
        with self._flow.paused():
            if not is_known(function) or function.__name__ not in (
                "sdpa_attention_forward",
                "eager_attention_forward",
            ):
                raise ChangedError("its attention is not transformers' own sdpa or eager")
            if attention_mask is not self._mask or any(
                isinstance(each, Tensor) and name not in _UNREAD for name, each in options.items()
            ):
                raise UnfitError("its attention takes more than a mask")
            if k.shape != v.shape or any(
                (each.shape[0], *each.shape[2:]) != (_BATCH, _TOKENS, q.shape[3]) for each in (q, k)
            ):
                raise UnfitError("its queries, keys and values differ in shape")
            if self._update:
                if self._cached or self._update[1] is not k or self._update[2] is not v:
                    raise UnfitError("it does not attend to what it caches")
                self._cached = self._update[0], k.shape[1], k.shape[3]
            y = self._noise(_BATCH, _TOKENS, q.shape[1], q.shape[3])
            if self._dtype is not torch.float32:
                return self._flow.mark(y, 0), None
            (queries, factor, in_order), keys, values = (
                self._explain(q, scaled=True),
                self._explain(k),
                self._explain(v),
            )
            if not (in_order and keys[2] and values[2]):
                raise UnfitError("its heads are not parts of a row")
            instruction = Instruction(
                Kind.ATTENTION, queries, keys[0], values[0], head_dim=q.shape[3]
            )
            instruction, weights = self._settings(instruction, function, module, (q, k, v), options)
            value = self._explainer.builder.add(
                instruction._replace(scale=instruction.scale * factor)
            )
            return self._remember(y, Known(_rows_of(y, False).clone(), value)), weights

    def _settings(
        self,
        instruction: Instruction,
        function: Any,
        module: Any,
        heads: tuple[Tensor, Tensor, Tensor],
        options: Any,
    ) -> tuple[Instruction, Any]:
        """Those with which our attention gives what the host's does, and the host's weights."""
        scale = options.get("scaling") or instruction.head_dim**-0.5
        q, k, v = heads
        q = q * float(8 / (q @ k[:, :1].mT * scale).std())  # Scores on which a soft cap shows.
        theirs, weights = function(module, q, k, v, self._mask, **options)
        triangle = torch.ones(_TOKENS, _TOKENS, dtype=torch.bool, device="cpu").tril()
        for cap in {0, options.get("softcap") or 0}:
            for mask in (None, triangle) if self._mask is None else (self._mask,):
                if are_close(_reference(q, k, v, mask, scale, cap) / 10, theirs / 10):
                    return instruction._replace(
                        scale=float(scale), cap=float(cap), causal=mask is triangle
                    ), weights
        raise UnfitError("its attention is not one that fusenorm has")


def _rows_of(tensor: Tensor, heads_first: bool) -> Tensor:
    return (tensor.transpose(1, 2) if heads_first else tensor).reshape(_BATCH * _TOKENS, -1)
