"""The settings that a script has changed in a module which a worker imports from its source.

A setting is a variable that the module's top level names once, to give it a literal value.
"""

import ast
import marshal
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from types import ModuleType
from typing import Any

_MAX_BYTES = 1 << 20


def changed_settings(module: ModuleType, tree: ast.Module) -> dict[str, Any]:
    """All of them, or none if one now holds something like a connection or a large cache."""
    names = vars(module)
    changed = {
        name: names[name]
        for name, first in _settings_in(tree)
        if name in names and (type(names[name]) is not type(first) or names[name] != first)
    }
    with suppress(ValueError):
        if len(marshal.dumps(changed)) <= _MAX_BYTES:
            return changed
    return {}


def _settings_in(tree: ast.Module) -> Iterator[tuple[str, Any]]:
    statements = [
        each for each in tree.body if not isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)
    ]
    uses = Counter(n.id for each in statements for n in ast.walk(each) if type(n) is ast.Name)
    for each in statements:
        match each:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if value is not None and uses[name] == 1:
                    with suppress(ValueError, TypeError):
                        yield name, ast.literal_eval(value)
