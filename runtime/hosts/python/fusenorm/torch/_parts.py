"""The classes that accelerate mixes in ahead of a module's own. Each `replacement` is a forward."""

import contextvars
import functools
import inspect
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from .. import _native
from . import _padding, _torch_layer
from ._arguments import Call, Signature, read_call
from ._attention import attend
from ._known_code import UnfitError, is_known
from ._loops import plain_loop
from ._modes import FLOATS, is_plain, recorded, undisturbed
from ._program import Builder, Instruction, Kind, Program, matrix_of
from ._routes import rerouted, uses_interface
from ._run import learns, run, torch_is_faster, unpadded
from ._swapped import STATE, Swapped
from ._trace import trace
from ._watch import Watch, is_capturing

_LEAST_QUANTIZED_OUTPUTS = 32  # A head with fewer takes no time, and its errors would count most.
_LEAST_WEIGHTS = 1 << 16  # Below this, a call from Python costs us more than we save.
_MOST_FLOAT32_TOKENS = 64  # Past this, torch's product of floats is as fast as ours.


class Settings(NamedTuple):
    weights: str | None
    skip_padding: bool
    thorough: bool
    """Whether the model is so small that each call compares all of it with its quantized copy."""


class State:
    """What is learned of a module as it runs. A copy of the module learns it again."""

    def __init__(self) -> None:
        self.programs: dict[Any, Any] = {}
        self.watch: Watch | None = None
        self.trains = False
        self.copy: _native.QuantizedCopy | None = None
        self.trials: _padding.Trials | None = None

    def __reduce__(self) -> Any:
        return State, ()


class Accelerated(Swapped):
    fusenorm_settings: ClassVar[Settings]

    def _state(self) -> State:
        state: State = self.__dict__[STATE]
        return state

    def _watched_state(self) -> State:
        state = self._state()
        if state.watch is None or state.watch.changed(self):
            state.programs, state.trials = {}, None
            state.trains, state.watch = any(each.training for each in self.modules()), Watch(self)
        return state

    def _may_run(self, x: Any) -> bool:
        return (
            undisturbed()
            and is_plain(x)
            and not learns(self, x)
            and not (torch_is_faster(x) and not self.fusenorm_settings.weights)
        )


class Matrix(Accelerated):
    """A module with a matrix that a program may take in Q8_0."""

    def why_not_quantized(self) -> str | None:
        weight = self.matrix()
        if (
            type(weight) not in (nn.Parameter, Tensor)
            or not weight.is_cpu
            or weight.dtype not in FLOATS
            or weight.layout is not torch.strided
        ):
            return "its weights are not plain floats on the CPU"
        if weight.shape[1] % 32 or not weight.shape[1]:
            return f"32 does not divide its {weight.shape[1]} inputs"
        return "it has few outputs" if len(weight) < _LEAST_QUANTIZED_OUTPUTS else None

    def matrix(self) -> Any:
        return self._parameters.get(
            "in_proj_weight" if isinstance(self, nn.MultiheadAttention) else "weight"
        )

    def quantized_copy(self) -> _native.QuantizedCopy | None:
        if not self.fusenorm_settings.weights or self.why_not_quantized():
            return None
        state = self._state()
        state.copy = state.copy or _native.QuantizedCopy(self.fusenorm_settings.thorough)
        return state.copy

    def _apply(self, *arguments: Any, **keywords: Any) -> Any:
        before = self._mark()
        result = super()._apply(*arguments, **keywords)  # type: ignore[no-untyped-call]
        if (copy := self._state().copy) and self._mark() != before:
            copy.clear()
        return result

    def _mark(self) -> Any:
        """Pipelines call `to` for each batch, which changes nothing."""
        weight = self.matrix()
        return None if weight is None else (weight.dtype, weight.device)


_NO_CALL = [Call(Signature(torch.float32, 0, ()), (None, None, None), None)]
_LINEAR_FORWARD = nn.Linear.forward if is_known(nn.Linear.forward) else None


def _product_wins(x: Tensor, weight: Tensor) -> bool:
    many, large = x.numel() > _MOST_FLOAT32_TOKENS * x.shape[-1], weight.numel() >= _LEAST_WEIGHTS
    return large and not many if x.dtype is torch.float32 else large or many


class Linear(Matrix):
    def replacement(self, input: Tensor) -> Any:
        if (
            self._may_run(input)
            and not input.is_nested
            and input.dim()
            and nn.Linear.forward is _LINEAR_FORWARD
        ):
            y = self._product(input)
            if y is not None:
                return y
        return nn.Linear.forward(self, input)  # type: ignore[arg-type]

    def _product(self, x: Tensor) -> Tensor | None:
        weight, shape = self._parameters.get("weight"), x.shape
        if weight is None or weight.shape[1:] != shape[-1:] or not weight.numel():
            return None
        programs = self._state().programs
        if weight.shape not in programs:
            builder, own = Builder(shape[-1]), matrix_of(self)
            builder.add(Instruction(Kind.LINEAR, 0, own=own), len(weight))
            programs[weight.shape] = builder.finish(), own.copy is not None
        program, quantized = programs[weight.shape]
        padding = _padding.current.get()
        if not (quantized or (padding and padding.covers(self, x)) or _product_wins(x, weight)):
            return None
        y = run(self, [program], _NO_CALL, x if len(shape) == 3 else x.reshape(1, -1, shape[-1]))
        return y if y is None or len(shape) == 3 else y.view(*shape[:-1], -1)


@functools.cache
def _with_our_attention(forward: Any) -> Any:
    return (
        rerouted(forward, attend)
        if inspect.isfunction(forward) and is_known(forward) and uses_interface(forward)
        else forward
    )


class Attention(Accelerated):
    """Its own code runs, and gets our attention from transformers' interface."""

    def replacement(self, *arguments: Any, **keywords: Any) -> Any:
        forward = self.original.forward
        if not recorded() and not self.training and undisturbed():
            forward = _with_our_attention(forward)
        return forward(self, *arguments, **keywords)


class _Waiting(NamedTuple):
    """The calls that a Stack's loop has made so far."""

    stack: "Stack"
    layers: list[Any]
    calls: list[tuple[tuple[Any, ...], dict[str, Any]]]


_waiting: contextvars.ContextVar[_Waiting | None] = contextvars.ContextVar("waiting", default=None)


class Part(Attention):
    """A block, an MLP or any other module that a probe may show to be a program."""

    def find_program(self, signature: Signature) -> Program:
        return trace(self, signature)

    def program(self, signature: Signature) -> Program | None:
        state = self._watched_state()
        if state.trains:
            return None
        if signature not in state.programs:
            try:
                state.programs[signature] = self.find_program(signature)
            except UnfitError:
                state.programs[signature] = None
        program: Program | None = state.programs[signature]
        return program

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        waiting = None if recorded() else _waiting.get()
        if waiting is None or waiting.layers[len(waiting.calls)] is not self:
            return super().__call__(*arguments, **keywords)
        waiting.calls.append((arguments, keywords))
        if len(waiting.calls) < len(waiting.layers):
            return arguments[0]
        _waiting.set(None)
        return waiting.stack.run_layers(waiting.layers, waiting.calls)

    def replacement(self, *arguments: Any, **keywords: Any) -> Any:
        if not recorded() and not self.training:
            y = self._run(*arguments, **keywords)
            if y is not None:
                return y
        return Attention.replacement(self, *arguments, **keywords)

    def _run(self, /, *arguments: Any, **keywords: Any) -> Any:
        original: Any = self.original
        x = arguments[0] if arguments else keywords.pop(_first_parameter(original), None)
        if not self._may_run(x) or x.is_nested or x.dim() not in (2, 3) or is_capturing():
            return None
        call = read_call(x, arguments[1:], keywords)
        program = call and self.program(call.signature)
        if not call or not program or (program.attends and x.dim() == 2):
            return None
        kept = (
            unpadded(call.tensors[0], x)
            if self.fusenorm_settings.skip_padding and program.attends
            else None
        )
        y = run(self, [program], [call], x if x.dim() == 3 else x[None], kept)
        if y is None:
            return None
        y = y if x.dim() == 3 else y[0]
        return y if program.nones is None else (y, *[None] * program.nones)


@functools.cache
def _first_parameter(kind: Any) -> str:
    return [*inspect.signature(kind.forward).parameters, ""][1]


class TorchLayer(Part):
    def find_program(self, signature: Signature) -> Program:
        return _torch_layer.program_of(self, signature)

    def _run(
        self,
        src: Any,
        src_mask: Any = None,
        src_key_padding_mask: Any = None,
        is_causal: Any = False,
    ) -> Any:
        if src_mask is not None or is_causal or not self._may_run(src) or src.dim() not in (2, 3):
            return None
        program = self.program(Signature(src.dtype, src.size(-1), ()))
        return program and _torch_layer.run_layer(
            self, program, src, src_key_padding_mask, self.fusenorm_settings.skip_padding
        )


class Stack(Accelerated):
    """Its forward only chains a list of Parts. Their calls wait for the last, and run as one."""

    def replacement(self, *arguments: Any, **keywords: Any) -> Any:
        forward = self.original.forward
        if recorded() or self.training or not (layers := self._layers(forward)):
            return forward(self, *arguments, **keywords)
        token = _waiting.set(_Waiting(self, layers, []))
        try:
            return forward(self, *arguments, **keywords)
        finally:
            _waiting.reset(token)

    def _layers(self, forward: Any) -> list[Any] | None:
        listed = self._modules.get(plain_loop(forward) or "")
        layers = list(listed._modules.values()) if type(listed) is nn.ModuleList else []
        looped = getattr(vars(self).get("config"), "num_hidden_layers", len(layers))
        return (
            layers
            if looped == len(layers)
            and all(
                issubclass(kind, Part) and kind.__call__ is Part.__call__
                for kind in set(map(type, layers))
            )
            else None
        )

    def run_layers(self, layers: list[Any], given: list[Any]) -> Any:
        x = given[0][0][0]
        y = self._run(layers, given, x)
        if y is not None:
            return y
        for layer, (arguments, keywords) in zip(layers, given, strict=True):
            x = layer(x, *arguments[1:], **keywords)
        return x

    def _run(self, layers: list[Any], given: list[Any], x: Any) -> Tensor | None:
        if not self._may_run(x) or x.is_nested or x.dim() != 3 or is_capturing():
            return None
        read: dict[Any, Any] = {}
        calls = []
        for arguments, keywords in given:
            same = (*map(id, arguments), *map(id, keywords.values()))
            if same not in read:
                read[same] = read_call(x, arguments[1:], keywords)
            calls.append(read[same])
        if None in read.values() or len({id(each.cache) for each in read.values()}) > 1:
            return None
        known, signatures = (
            self._watched_state().programs,
            tuple([each.signature for each in calls]),
        )
        if signatures not in known:
            programs = list(map(Part.program, layers, signatures))
            known[signatures] = (
                all(each and each.nones is None and each.width == x.shape[2] for each in programs)
                and programs
            )
        kept = unpadded(calls[0].tensors[0], x) if self.fusenorm_settings.skip_padding else None
        return run(self, known[signatures], calls, x, kept) if known[signatures] else None
