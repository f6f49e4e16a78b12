"""Tells whether a forward does nothing between one layer of a list and the next."""

import ast
import functools
import inspect
import re
import textwrap
from typing import Any

from ._known_code import is_known

_LAYERS = re.compile(r"(enumerate\()?self\.(\w+)(\[:self\.config\.num_hidden_layers\])?(?(1)\))")


@functools.cache
def plain_loop(forward: Any) -> str | None:
    """The name of the list, if its one use is `for layer in self.name: x = layer(x, ...)`."""
    if not inspect.isfunction(forward) or not is_known(forward):
        return None
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(forward)))
    except (OSError, SyntaxError):
        return None
    for loop in ast.walk(tree):
        if isinstance(loop, ast.For) and (layers := _LAYERS.fullmatch(ast.unparse(loop.iter))):
            uses = sum(
                isinstance(each, ast.Attribute) and each.attr == layers[2]
                for each in ast.walk(tree)
            )
            if uses == 1 and _only_chains(loop):
                return layers[2]
    return None


def _only_chains(loop: ast.For) -> bool:
    layer = loop.target.elts[-1] if isinstance(loop.target, ast.Tuple) else loop.target
    match loop.body:
        case [ast.Assign([ast.Name(result)], ast.Call(called, [ast.Name(x), *_]) as call)]:
            names = [each.id for each in ast.walk(call) if isinstance(each, ast.Name)]
            calls = sum(isinstance(each, ast.Call) for each in ast.walk(call))
            return (
                ast.unparse(called) == ast.unparse(layer)
                and result == x
                and names.count(x) == 1
                and calls == 1
            )
    return False
