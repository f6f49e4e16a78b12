"""Gives one module's forward another attention interface, and leaves the registry alone."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

_NAME = "ALL_ATTENTION_FUNCTIONS"
Attend = Callable[..., Any]
"""It takes the function that transformers would have called, and then that function's arguments."""


def uses_interface(forward: Any) -> bool:
    names = getattr(getattr(inspect.unwrap(forward), "__code__", None), "co_names", ())
    return _NAME in names and "get_interface" in names


class _Interface:
    def __init__(self, scope: dict[str, Any], attend: Attend) -> None:
        self._scope, self._attend = scope, attend

    def get_interface(self, *arguments: Any) -> Any:
        return functools.partial(self._attend, self._scope[_NAME].get_interface(*arguments))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._scope[_NAME], name)


class _Scope(dict[str, Any]):
    """Every other name is looked up where it was, so later changes to it hold."""

    def __init__(self, scope: dict[str, Any], attend: Attend) -> None:
        super().__init__({name: value for name, value in scope.items() if name.startswith("__")})
        self[_NAME], self._scope = _Interface(scope, attend), scope

    def __missing__(self, name: str) -> Any:
        return self._scope[name]


def rerouted(function: Any, attend: Attend) -> Any:
    """A copy of the function, within copies of its decorators."""
    inner, scope, cells = (
        getattr(function, "__wrapped__", None),
        function.__globals__,
        function.__closure__,
    )
    if inner is None:
        scope = _Scope(scope, attend)
    elif cells:
        cells = tuple(
            types.CellType(rerouted(inner, attend)) if cell == types.CellType(inner) else cell
            for cell in cells
        )
    copy = types.FunctionType(
        function.__code__, scope, function.__name__, function.__defaults__, cells
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
