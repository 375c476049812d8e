"""The settings of a process, of Python and of common libraries that a job may change."""

import contextlib
import os
import posix
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

Settings = dict[str, Mapping[Any, Any]]  # by the name in the table below, and then by a key

UNSET = object()


class _Setting(NamedTuple):
    """How to read and write a setting. Both get its module, if that has been imported."""

    module: str
    read: Callable[[Any], Mapping[Any, Any]]
    write: Callable[[Any, Any, Any], object]


def read_settings() -> Settings:
    found: Settings = {}
    for name, setting in _SETTINGS.items():
        if module := sys.modules.get(setting.module):
            with contextlib.suppress(Exception):  # of another version, or half imported
                found[name] = setting.read(module)
    return found


def write_settings(settings: Settings) -> None:
    for name, values in settings.items():
        for key, value in values.items():
            _SETTINGS[name].write(sys.modules[_SETTINGS[name].module], key, value)


def changes(before: Settings, after: Settings) -> Settings:
    """What must be written to get from one to the other, in the modules that both know."""
    found: Settings = {}
    for name, old in before.items():
        if (new := after.get(name, old)) != old:
            keys = (k for k in {**old, **new} if old.get(k, UNSET) != new.get(k, UNSET))
            found[name] = {key: new.get(key, UNSET) for key in keys}
    return found


def read_variables() -> dict[bytes, bytes]:
    return posix.environ.copy()  # what `os.environ` keeps, and would take far longer to decode


def _one(module: str, read: Callable[[Any], Any], write: Callable[[Any, Any], object]) -> _Setting:
    return _Setting(module, lambda m: {None: read(m)}, lambda m, _, value: write(m, value))


def _called(module: str, getter: str, setter: str) -> _Setting:
    return _one(module, lambda m: getattr(m, getter)(), lambda m, value: getattr(m, setter)(value))


def _keywords(module: str, getter: str, setter: str) -> _Setting:
    return _Setting(
        module, lambda m: getattr(m, getter)(), lambda m, k, v: getattr(m, setter)(**{k: v})
    )


def _mapping(module: str, name: str) -> _Setting:
    def write(m: Any, key: Any, value: Any) -> None:
        getattr(m, name).pop(key) if value is UNSET else getattr(m, name).update({key: value})

    return _Setting(module, lambda m: dict.copy(getattr(m, name)), write)


def _write_variable(_: object, name: bytes, value: Any) -> None:
    os.environb.pop(name, None) if value is UNSET else os.environb.update({name: value})
    time.tzset()


def _read_umask(_: object) -> int:
    os.umask(mask := os.umask(0o077))
    return mask


def _write_filters(warnings: Any, filters: tuple[Any, ...]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters


def _read_loggers(logging: Any) -> dict[Any, Any]:
    loggers = (logging.root, *logging.root.manager.loggerDict.values())
    return {
        each: (each.level, each.propagate, *each.handlers)
        for each in loggers
        if isinstance(each, logging.Logger) and (each.level or each.handlers or not each.propagate)
    }


def _write_logger(_: object, logger: Any, state: Any) -> None:
    level, logger.propagate, *logger.handlers = (0, True) if state is UNSET else state
    logger.setLevel(level)


def _read_decimal(decimal: Any) -> dict[str, Any]:
    context, names = decimal.getcontext(), ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
    return {name: getattr(context, name) for name in names} | {"traps": dict(context.traps)}


def _read_pandas(pandas: Any) -> dict[str, Any]:
    def flat(options: dict[str, Any], prefix: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in options.items():
            found |= (
                flat(value, f"{prefix}{key}.") if type(value) is dict else {prefix + key: value}
            )
        return found

    return flat(pandas.options.d, "")


def _write_dialect(csv: Any, name: str, dialect: Any) -> None:
    csv.unregister_dialect(name) if dialect is UNSET else csv.register_dialect(name, dialect)


_OF_SYS = ("stdin", "stdout", "stderr", "argv", "excepthook")
_LIMITS = ("RLIMIT_AS", "RLIMIT_CPU", "RLIMIT_DATA", "RLIMIT_FSIZE", "RLIMIT_NOFILE")
_SETTINGS = {
    "environ": _Setting("os", lambda _: read_variables(), _write_variable),
    "umask": _one("os", _read_umask, lambda _, mask: os.umask(mask)),
    "niceness": _one(
        "os", lambda _: os.nice(0), lambda _, n: os.setpriority(os.PRIO_PROCESS, 0, n)
    ),
    "cores": _one("os", lambda m: m.sched_getaffinity(0), lambda m, v: m.sched_setaffinity(0, v)),
    "limits": _Setting(
        "resource",
        lambda m: {name: m.getrlimit(getattr(m, name)) for name in _LIMITS},
        lambda m, name, limit: m.setrlimit(getattr(m, name), limit),
    ),
    "signals": _Setting(
        "_signal",  # `signal` makes an enum of each answer
        lambda m: {number: m.getsignal(number) for number in range(1, 32)},
        lambda m, number, handler: m.signal(number, handler),
    ),
    "alarm": _one(
        "signal", lambda m: m.getitimer(m.ITIMER_REAL), lambda m, v: m.setitimer(m.ITIMER_REAL, *v)
    ),
    "streams": _Setting("sys", lambda m: {n: getattr(m, n) for n in _OF_SYS}, setattr),
    "finders": _one(
        "sys", lambda m: tuple(m.meta_path), lambda m, v: m.meta_path.__setitem__(slice(None), v)
    ),
    "recursion": _called("sys", "getrecursionlimit", "setrecursionlimit"),
    "digits": _called("sys", "get_int_max_str_digits", "set_int_max_str_digits"),
    "trace": _called("sys", "gettrace", "settrace"),
    "profile": _called("sys", "getprofile", "setprofile"),
    "collector": _one(
        "gc", lambda m: m.isenabled(), lambda m, on: m.enable() if on else m.disable()
    ),
    "temp folder": _Setting("tempfile", lambda m: {"tempdir": m.tempdir}, setattr),
    "timeout": _called("socket", "getdefaulttimeout", "setdefaulttimeout"),
    "locale": _one(
        "locale", lambda m: m.setlocale(m.LC_ALL), lambda m, v: m.setlocale(m.LC_ALL, v)
    ),
    "warnings": _one("warnings", lambda m: tuple(m.filters), _write_filters),
    "loggers": _Setting("logging", _read_loggers, _write_logger),
    "logging": _one("logging", lambda m: m.root.manager.disable, lambda m, level: m.disable(level)),
    "decimal": _Setting("decimal", _read_decimal, lambda m, k, v: setattr(m.getcontext(), k, v)),
    "cells": _called("csv", "field_size_limit", "field_size_limit"),
    "dialects": _Setting(
        "csv", lambda m: {n: m.get_dialect(n) for n in m.list_dialects()}, _write_dialect
    ),
    "reducers": _mapping("copyreg", "dispatch_table"),
    "adapters": _mapping("sqlite3", "adapters"),
    "start": _one(
        "multiprocessing",
        lambda m: m.get_start_method(allow_none=True),
        lambda m, method: m.set_start_method(method, force=True),
    ),
    "numpy errors": _keywords("numpy", "geterr", "seterr"),
    "numpy printing": _one(
        "numpy", lambda m: m.get_printoptions(), lambda m, options: m.set_printoptions(**options)
    ),
    "pandas": _Setting("pandas", _read_pandas, lambda m, name, value: m.set_option(name, value)),
    "polars": _one("polars", lambda m: m.Config.save(), lambda m, saved: m.Config.load(saved)),
    "sklearn": _keywords("sklearn", "get_config", "set_config"),
    "matplotlib": _mapping("matplotlib", "rcParams"),
    "torch type": _called("torch", "get_default_dtype", "set_default_dtype"),
    "torch gradients": _called("torch", "is_grad_enabled", "set_grad_enabled"),
    "torch threads": _called("torch", "get_num_threads", "set_num_threads"),
    "torch precision": _called(
        "torch", "get_float32_matmul_precision", "set_float32_matmul_precision"
    ),
}
