"""The settings that a script has changed in a module which a worker imports from its source.

A setting is a variable to which the module's top level gives a literal, and does nothing more.
"""

import ast
import marshal
import warnings
from collections import Counter
from collections.abc import Iterator, Set
from contextlib import suppress
from types import ModuleType
from typing import Any

from peermr.errors import PeermrWarning
from peermr.job.travel.modules import own_module_names
from peermr.job.travel.pickled import JobPickler

_MAX_BYTES = 8 << 20
_CHANGEABLE = (ast.List, ast.Dict, ast.Set, ast.Call)  # the only call in a literal is `set()`


def changed_settings(module: ModuleType, tree: ast.Module, sources: Set[str]) -> bytes | None:
    """A pickle of a module's changed settings: all or none, since they may belong together.

    `sources` names the modules that a worker can import.
    """
    names = vars(module)
    changed = {
        name: names[name]
        for name, first in settings_in(tree)
        if name in names and not _is_same(names[name], first)
    }
    if changed and 0 < len(data := _pickle_of(changed, sources)) <= _MAX_BYTES:
        return data
    # A module that keeps only a connection is meant to make it again.
    if any(_pickle_of(value, sources) for value in changed.values()):
        text = (
            f"tasks import {module.__name__} afresh, without the values that this program gave "
            f"{', '.join(changed)}, as those cannot all be pickled in {_MAX_BYTES >> 20} MiB; set "
            "them inside the function that the tasks run"
        )
        warnings.warn_explicit(text, PeermrWarning, str(module.__file__), lineno=0)
    return None


def _is_same(value: Any, literal: Any) -> bool:
    """Whether a value equals a literal, type and all. `==` takes 1.0 for 1, and may raise."""
    with suppress(ValueError):
        return marshal.dumps(value, 2) == marshal.dumps(literal, 2)  # a version with no references
    return False


def _pickle_of(value: object, sources: Set[str]) -> bytes:
    """The value's pickle, or no bytes if it cannot be pickled."""
    with suppress(Exception):  # a class's own way of pickling may raise anything
        return JobPickler(own_module_names() - sources).with_names(value)
    return b""


def settings_in(tree: ast.Module) -> Iterator[tuple[str, Any]]:
    names = list(_top_level_names(tree))
    uses = Counter(name.id for name in names)
    stores = Counter(name.id for name in names if type(name.ctx) is not ast.Load)
    for each in tree.body:
        match each:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if value and (uses if isinstance(value, _CHANGEABLE) else stores)[name] == 1:
                    with suppress(ValueError, TypeError):
                        yield name, ast.literal_eval(value)


def _top_level_names(node: ast.AST) -> Iterator[ast.Name]:
    if isinstance(node, ast.Name):
        yield node
    elif not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        for child in ast.iter_child_nodes(node):
            yield from _top_level_names(child)
