"""The modules that a job's code and pickles name. `requirements="client"` pins their packages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import ModuleType

from peermr.job.travel.modules import is_reserved

IN_EVERY_WORKER = ("cloudpickle", "msgpack", "msgspec")  # peermr's own pickles name them

_named: ContextVar[set[str] | None] = ContextVar("named", default=None)


@contextmanager
def naming_modules() -> Iterator[set[str]]:
    """The dotted names of all that is searched or pickled in here. Some may be of no module."""
    outer = _named.set(named := set[str]())
    try:
        yield named
    finally:
        _named.reset(outer)


def note_modules(names: Iterable[str]) -> None:
    if (named := _named.get()) is not None:
        named.update(name for name in names if not is_reserved(name))


def note_pickled(value: object) -> None:
    """Note the module of a value that is being pickled."""
    if (named := _named.get()) is not None:
        add_module_of(value, named)


def add_module_of(value: object, named: set[str]) -> None:
    """Add the module that a value's pickle names: a callable's own, or else its class's."""
    name: object = type(value).__module__
    if callable(value):
        with suppress(Exception):  # a class's own `__getattr__` may raise anything
            name = value.__module__ or name
    elif issubclass(type(value), ModuleType):
        name = vars(value).get("__name__")
    if type(name) is not str or name in named or is_reserved(name):
        return
    if name.partition(".")[0] not in IN_EVERY_WORKER:
        named.add(name)
