"""A hash of what a function does, apart from where it stands: its code, and all that this names."""

import dis
import hashlib
import io
import pickle
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType

from peermr.job.tracebacks import is_users_code


def meaning_of(value: object) -> str | None:
    """None if some of what it depends on is out of sight."""
    description = io.BytesIO()
    try:
        _Describer(description).dump(value)
    except Exception:  # pickling a user's object may raise anything
        return None
    return hashlib.sha256(description.getvalue()).hexdigest()


class _Describer(pickle.Pickler):
    """Pickle walks through all data, but would give only the name of a function or class."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.fast = True  # or the bytes would depend on which equal objects are one object
        self._seen: dict[object, int] = {}

    def persistent_id(self, value: object) -> object:
        if isinstance(value, FunctionType | type):
            if value in self._seen:
                return self._seen[value]
            self._seen[value] = len(self._seen)
            return _of_class(value) if isinstance(value, type) else _of_function(value)
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, value.co_consts
        if isinstance(value, ModuleType):
            if not _is_installed(value):
                raise LookupError("there is no telling what is used of this module")
            return value.__name__
        if isinstance(value, set | frozenset):
            return sorted(map(ascii, value))
        if isinstance(value, property):
            return [value.fget]
        if hasattr(value, "cache_info") or isinstance(value, staticmethod | classmethod):
            return [value.__wrapped__]  # type: ignore[attr-defined]
        return None


def _of_function(function: FunctionType) -> object:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    if not is_users_code(function.__code__.co_filename):
        return function.__module__, function.__qualname__, cells
    names: list[str] = []
    for code in _with_inner(function.__code__):
        names += code.co_names
        imports = (i.argval for i in dis.get_instructions(code) if i.opname == "IMPORT_NAME")
        if any(name.partition(".")[0] not in sys.stdlib_module_names for name in imports):
            raise LookupError("it imports a module only once it runs")
    named = [_used_of(value, names) for value in (*cells, *map(function.__globals__.get, names))]
    return function.__code__, function.__defaults__, function.__kwdefaults__, named


def _of_class(kind: type) -> object:
    if _is_installed(sys.modules.get(kind.__module__)):
        return kind.__module__, kind.__qualname__
    members = vars(kind).items()
    return kind.__bases__, [(n, v) for n, v in members if callable(v) or not n.startswith("__")]


def _used_of(value: object, names: list[str]) -> object:
    """Of a module of the user's, only what a function with these names can reach."""
    if isinstance(value, ModuleType) and not _is_installed(value):
        return [_used_of(vars(value).get(name), names) for name in names]
    return value


def _is_installed(module: ModuleType | None) -> bool:
    if module is None:
        return False
    file = getattr(module, "__file__", None)
    return not is_users_code(file) if file else module.__name__ in sys.builtin_module_names


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)
