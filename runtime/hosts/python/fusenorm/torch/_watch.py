"""Notices when a module, its parts or their code are no longer as they were."""

import inspect
import sys
from typing import Any

from torch import nn

from ._known_code import classes_of, functions_of
from ._swapped import STATE, class_of

_CAPTURING = "transformers.utils.output_capturing"


class _Anything:
    def __eq__(self, other: object) -> bool:
        return True

    __hash__ = object.__hash__


def has_hook(module: nn.Module) -> bool:
    """But for transformers' own, which it never removes. Those act only while `is_capturing`."""
    hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
    return any(getattr(hook, "__module__", None) != _CAPTURING for hook in hooks)


def is_capturing() -> bool:
    """Whether transformers is collecting its layers' outputs."""
    collector = getattr(sys.modules.get(_CAPTURING), "_active_collector", None)
    return collector is not None and bool(collector.get())


class Watch:
    """It compares dicts with copies of them, which runs next to no Python.

    It holds neither a parameter nor the module itself, so it keeps nothing alive.
    """

    def __init__(self, root: nn.Module) -> None:
        self._parts = list(root.modules())[1:]
        self._types = list(map(type, self._parts))
        self._own = vars(root) | {STATE: _Anything()}  # Which holds this.
        dicts: list[Any] = list(map(vars, self._parts))
        for module in (root, *self._parts):
            dicts += [module._modules, module._forward_hooks, module._forward_pre_hooks]
            if hasattr(config := vars(module).get("config"), "__dict__"):
                dicts.append(vars(config))
        self._dicts = list({id(each): each for each in dicts}.values())
        self._names: dict[tuple[int, str], Any] = {}
        for module in {class_of(each): each for each in (root, *self._parts)}.values():
            self._add_code(module)
        self._copies = list(map(dict, self._dicts))
        self._keys, self._scopes = [name for _, name in self._names], list(self._names.values())
        self._globals = list(map(dict.get, self._scopes, self._keys))

    def _add_code(self, module: nn.Module) -> None:
        self._dicts += map(vars, classes_of(module))
        for function in map(inspect.unwrap, functions_of(class_of(module))):
            scope = getattr(function, "__globals__", {})
            for name in getattr(getattr(function, "__code__", None), "co_names", ()):
                if name in scope:
                    self._names[id(scope), name] = scope
                if name == "ALL_ATTENTION_FUNCTIONS" and name in scope:
                    self._dicts += [scope[name]._global_mapping, scope[name]._local_mapping]

    def changed(self, root: nn.Module) -> bool:
        try:
            return not (
                self._own == vars(root)
                and self._copies == self._dicts
                and self._types == list(map(type, self._parts))
                and self._globals == list(map(dict.get, self._scopes, self._keys))
            )
        except (
            RuntimeError,
            ValueError,
        ):  # One array has replaced another, and the two have no one truth.
            return True
