"""Misspelt names in a job file. Every name is optional, so the job would run without them."""

import ast
import difflib
from collections.abc import Collection

from peermr.errors import Refused
from peermr.job.definition import FUNCTION_NAMES, SETTING_NAMES

_LIKENESS = 0.82  # one wrong letter in six


def check_spelling(tree: ast.Module, defined: Collection[str]) -> None:
    """Refuse a name that the file never uses, and that is nearly one that it lacks."""
    used = {
        node.id
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }
    for statement in tree.body:
        match statement:
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) if (
                "STEPS" not in defined
            ):
                known, spelling = FUNCTION_NAMES, name.lower()
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                known, spelling = SETTING_NAMES, name.upper()
            case _:
                continue
        if name in used or name in FUNCTION_NAMES or name in SETTING_NAMES or name.startswith("_"):
            continue
        for meant in difflib.get_close_matches(spelling, known, 1, _LIKENESS):
            if meant not in defined and f"batch_{meant}" not in defined:
                raise Refused(
                    f"nothing uses `{name}`: name it `{meant}`, or `_{name}` to keep it unused"
                )
