"""Looking at a job's objects without running their code, which in a proxy may raise or connect."""

from collections.abc import Mapping
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from peermr.job.tracebacks import is_users_code


def is_a(value: object, kinds: Any) -> bool:
    """`isinstance` would ask the value for its `__class__`."""
    return issubclass(type(value), kinds)


def attributes_of(value: Any) -> Mapping[str, Any]:
    """Its own, without those of its class."""
    if is_a(value, type):
        return vars(type)["__dict__"].__get__(value)  # type: ignore[no-any-return]
    with suppress(Exception):  # it has none, or its class has made `__dict__` a property
        if type(attributes := object.__getattribute__(value, "__dict__")) is dict:
            return attributes
    return {}


def classes_of(value: object) -> tuple[type, ...]:
    """Those in which its attributes are looked up."""
    kind = value if is_a(value, type) else type(value)
    return tuple(vars(type)["__mro__"].__get__(kind))


def class_defines(value: object, name: str) -> bool:
    return not is_a(value, type) and any(name in attributes_of(each) for each in classes_of(value))


def is_library_module(value: object) -> bool:
    if not is_a(value, ModuleType):
        return False
    file = attributes_of(value).get("__file__")
    return type(file) is not str or not is_users_code(file)


def closure_of(function: FunctionType) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            values[name] = cell.cell_contents
    return values
