"""Names in a job file that are nearly peermr's. Each is optional, so the job would run without."""

import ast
import difflib
from collections.abc import Mapping

from peermr.errors import Refused
from peermr.job.definition import FUNCTION_NAMES, SETTING_NAMES, is_pythons

_LIKENESS = 0.82  # one wrong letter in six
_HOOKS = dict.fromkeys(("begin", "setup", "start"), "init")
_HOOKS |= dict.fromkeys(("cleanup", "close", "end", "finish", "teardown"), "final")
_OTHERS_WORDS = {"map": "mapper", "REDUCER_COUNT": "REDUCERS", "NUM_REDUCERS": "REDUCERS"}
_OTHERS_WORDS |= {f"{r}_{a}": f"{r}_{b}" for r in ("mapper", "reducer") for a, b in _HOOKS.items()}


def check_spelling(tree: ast.Module, defined: Mapping[str, object]) -> None:
    """Refuse a name that the file never uses, and that is nearly one that it lacks."""
    used = {n.id for n in ast.walk(tree) if type(n) is ast.Name and type(n.ctx) is ast.Load}
    for statement in tree.body:
        match statement:
            case ast.FunctionDef() | ast.AsyncFunctionDef() if "STEPS" not in defined:
                name, known, spelling = statement.name, FUNCTION_NAMES, statement.name.lower()
                used |= {name} if statement.decorator_list else set()
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                known, spelling = SETTING_NAMES, name.upper()
            case _:
                continue
        if name in used or name.startswith("_"):
            continue
        role = spelling.partition("_")[0]  # as in mrjob's `reducer_count`
        meant = difflib.get_close_matches(
            _OTHERS_WORDS.get(spelling, spelling), known, 1, _LIKENESS
        )
        meant = meant or [role] * (role in ("mapper", "combiner", "reducer"))
        if name in FUNCTION_NAMES and callable(defined.get(name)) and is_pythons(defined[name]):
            cure = "peermr calls nothing from the standard library, so call it in a function"
        elif spelling == "steps":
            cure = f"add `STEPS = {name}()`"
        elif name in FUNCTION_NAMES or not meant or {*meant, f"batch_{meant[0]}"} & defined.keys():
            continue
        else:
            cure = f"name it `{meant[0]}`"
        raise Refused(f"nothing uses `{name}`: {cure}, or name it `_{name}` to keep it unused")
