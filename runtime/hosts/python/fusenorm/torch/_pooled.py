"""The models whose result is one row for each sequence, which may therefore skip their padding."""

import contextvars
import functools
import inspect
import operator
from typing import Any

import torch
from torch import nn

from . import _padding
from ._known_code import is_transformers
from ._modes import undisturbed
from ._parts import Accelerated
from ._swapped import class_of

_wanted: contextvars.ContextVar[str | None] = contextvars.ContextVar("wanted", default=None)


class Pooled(Accelerated):
    def _call(self, run: _padding.Run, inputs: Any, result_of: Any) -> Any:
        state = self._watched_state()
        state.trials = state.trials or _padding.Trials(self)
        return state.trials.call(run, inputs, result_of)

    def _may_skip(self) -> bool:
        return (
            undisturbed()
            and not self.training
            and not torch.is_grad_enabled()
            and _padding.current.get() is None
        )


class Classifier(Pooled):
    """One of transformers' models for sequence classification."""

    def replacement(self, *arguments: Any, **keywords: Any) -> Any:
        forward = self.original.forward
        if (
            not self._may_skip()
            or not set(names := _names_of(forward)[: len(arguments)]).isdisjoint(keywords)
            or len(names) < len(arguments)
        ):
            return forward(self, *arguments, **keywords)
        return self._call(
            lambda inputs: forward(self, **inputs),
            dict(zip(names, arguments, strict=True)) | keywords,
            lambda output: output,
        )


@functools.cache
def _names_of(forward: Any) -> list[str]:
    parameters = inspect.signature(forward).parameters.values()
    return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD][1:]


class Sentences(Pooled):
    """One of sentence-transformers' models.

    Its forward returns each token's row too, so `encode` or `predict` says what will be read.
    """

    def replacement(self, input: Any, **keywords: Any) -> Any:
        run = functools.partial(self.original.forward, self, **keywords)
        if not self._may_skip() or not (wanted := _wanted.get()):
            return run(input)
        return self._call(run, input, operator.itemgetter(wanted))


def sentences_members(original: Any) -> dict[str, Any]:
    name = "encode" if hasattr(original, "encode") else "predict"

    @functools.wraps(getattr(original, name))
    def method(self: Any, *arguments: Any, **keywords: Any) -> Any:
        wanted = (
            "scores" if name == "predict" else keywords.get("output_value", "sentence_embedding")
        )
        # The sixth argument would be output_value.
        token = _wanted.set(
            wanted if wanted in ("scores", "sentence_embedding") and len(arguments) < 6 else None
        )
        try:
            return getattr(original, name)(self, *arguments, **keywords)
        finally:
            _wanted.reset(token)

    return {name: method}


def pooled_kind(module: nn.Module) -> type[Pooled] | None:
    kind = class_of(module)
    if is_transformers(kind) and kind.__name__.endswith("ForSequenceClassification"):
        return Classifier
    ours = kind.__module__.startswith("sentence_transformers.") and kind.__name__ in (
        "SentenceTransformer",
        "CrossEncoder",
    )
    return Sentences if ours else None
