"""Whether code is torch's or transformers' own. A probe alone might not show a window, say."""

import functools
import inspect
import os
import sys
from collections.abc import Iterator
from typing import Any

from torch import nn

from ._swapped import class_of


class UnfitError(Exception):
    """Says why a module stays with torch."""


class ChangedError(UnfitError):
    """For a reason that may pass, such as a hook."""


def is_transformers(kind: type) -> bool:
    return kind.__module__.startswith("transformers.")


@functools.cache
def is_known(function: Any) -> bool:
    """Whether it and all that it wraps are theirs, or of the `kernels` that transformers uses."""
    folders = tuple(
        os.path.dirname(sys.modules[name].__file__ or "") + os.sep
        for name in ("torch", "transformers", "kernels")
        if sys.modules.get(name)
    )
    while function is not None:
        if not inspect.isfunction(function) or not function.__code__.co_filename.startswith(
            folders
        ):
            return False
        function = getattr(function, "__wrapped__", None)
    return True


def classes_of(module: nn.Module) -> list[type]:
    return [kind for kind in class_of(module).__mro__ if kind not in (nn.Module, object)]


def functions_of(kind: type) -> Iterator[Any]:
    """A class's forward, and the methods and global functions that it names, and so on."""
    found = [getattr(kind, "forward")]  # noqa: B009
    for function in found:
        yield function
        inner = inspect.unwrap(function)
        if not inspect.isfunction(inner) or not inner.__globals__.get("__name__", "").startswith(
            ("transformers.models.", "torch.nn.modules.")
        ):
            continue
        for name in inner.__code__.co_names:
            named = [getattr(kind, name, None), inner.__globals__.get(name)]
            found += [
                each
                for each in named
                if inspect.isfunction(each)
                and each not in found
                and each is not getattr(nn.Module, name, None)
            ]


def check_code(module: nn.Module) -> None:
    kind = class_of(module)
    if not is_transformers(kind) and not kind.__module__.startswith("torch.nn.modules."):
        raise ChangedError(f"it holds a {kind.__module__}.{kind.__name__}")
    for function in functions_of(kind):
        if not inspect.isfunction(function) or not is_known(function):
            raise ChangedError(f"something has replaced the code of {kind.__name__}")
    for name in vars(module):
        if inspect.isfunction(getattr(kind, name, None)):
            raise ChangedError(f"something has replaced the {name} of a {kind.__name__}")
