"""Names for the user's classes and functions, by which pickle finds them in workers and results.

A class that was made inside a function has no name in its module, so it is given one.
"""

import sys
from collections.abc import Iterable
from functools import partial
from operator import attrgetter
from types import ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

Names = dict[tuple[str, str], Any]  # by module and name

# The next job may read this one's result, so a class keeps the name that it was given.
_given: WeakKeyDictionary[type, str] = WeakKeyDictionary()


def has_its_name(value: Any) -> bool:
    """Whether its module has it under its name."""
    try:
        return attrgetter(value.__qualname__)(sys.modules[value.__module__]) is value
    except (AttributeError, KeyError):
        return False


def name_all(own: Iterable[Any], inherited: Iterable[Any] = ()) -> Names:
    """A name for each class and function. The job's `own` win over those of its input."""
    names: Names = {}
    for each in own:
        module, name = each.__module__, _name_of(each)
        if not has_its_name(each):
            while (module, name) in names or name in getattr(
                sys.modules.get(module), "__dict__", ()
            ):
                name += "_"
            _given[each] = name
        names[module, name] = each
    return {(each.__module__, _name_of(each)): each for each in inherited} | names


def _name_of(value: Any) -> str:
    return str(value.__qualname__ if has_its_name(value) else _given.get(value, value.__name__))


def put_in(module: ModuleType, name: str, value: Any) -> None:
    """Set a name, which may be dotted. It is then the one under which pickle writes the value."""
    holder: Any = module
    *outer, last = name.split(".")
    for part in outer:
        if part not in vars(holder):
            setattr(holder, part, SimpleNamespace())
        holder = getattr(holder, part)
    setattr(holder, last, value)
    value.__qualname__ = name


def modules_for_results(names: Names) -> dict[str, ModuleType]:
    """The client's modules as a worker has them: with these names, and those given earlier."""
    modules: dict[str, ModuleType] = {}
    given = {(kind.__module__, name): kind for kind, name in list(_given.items())}
    for (module, name), value in (given | names).items():
        if module not in modules:
            modules[module] = ModuleType(module)
            vars(modules[module])["__getattr__"] = partial(getattr, sys.modules.get(module))
        if (module, name) in names or not hasattr(modules[module], name):
            vars(modules[module])[name] = value
    return modules
