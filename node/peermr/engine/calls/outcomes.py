"""Packing what a call returned or raised."""

import io
import pickle
import traceback
from contextlib import suppress
from types import FunctionType
from typing import Any

import cloudpickle

from peermr.engine.calls.forms import LOST, PROTOCOL, RAISED, Raised, packed
from peermr.errors import HOW_TO_ASK, BlockUnavailable
from peermr.job.tracebacks import short_line
from peermr.job.travel.class_names import has_its_name

_OUR_FOLDER = __file__.removesuffix("outcomes.py")


def returned(value: object) -> bytes:
    try:
        return _pickled(value)
    except Exception as error:
        error.add_note(f"The call ran, but its result ({type(value).__name__}) cannot be pickled.")
        return raised(error)


def raised(error: BaseException) -> bytes:
    if isinstance(error, BlockUnavailable):
        return LOST
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_code.co_filename.startswith(_OUR_FOLDER):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    if isinstance(error, ModuleNotFoundError) and HOW_TO_ASK not in getattr(error, "__notes__", ()):
        error.add_note(HOW_TO_ASK)
    return packed(RAISED, Raised(_pickled_error(error), _line_of(error), text))


def _pickled(value: object) -> bytes:
    try:
        return pickle.dumps(value, PROTOCOL)
    except (pickle.PicklingError, AttributeError, TypeError):  # it may hold a lambda
        _NamesFirst(file := io.BytesIO(), PROTOCOL).dump(value)
        return file.getvalue()


class _NamesFirst(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles by name all that has one. A copy would overwrite a class's methods in the client."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and has_its_name(value):
            return NotImplemented
        return super().reducer_override(value)


def _pickled_error(error: BaseException) -> bytes:
    """A pickle of the exception, even if its class cannot be called with its `args`."""
    given = error.args
    if isinstance(error, BaseExceptionGroup):
        given = error.message, [_Made(pickle.loads, _pickled_error(e)) for e in error.exceptions]
    else:
        with suppress(Exception):
            copy = pickle.loads(data := _pickled(error))
            if type(copy) is type(error) and _line_of(copy) == _line_of(error):
                return data
    args = tuple(each if _can_pickle(each) else object.__repr__(each) for each in given)
    state = {name: each for name, each in vars(error).items() if _can_pickle(each)}
    lost = [f"args[{n}]" for n, each in enumerate(given) if each is not args[n]]
    if lost := lost + sorted(vars(error).keys() - state.keys()):
        note = f"The call's exception came without {', '.join(lost)}, which cannot be pickled."
        state["__notes__"] = [*state.get("__notes__", ()), note]
    if isinstance(error, OSError):
        state |= {name: getattr(error, name) for name in ("errno", "strerror") if error.errno}
        state |= {"filename": error.filename} if error.filename else {}
    with suppress(Exception):
        return _pickled(_Made(_without_init, type(error), args, state))
    return _pickled(pickle.PicklingError(f"the call's {_line_of(error)} cannot be pickled"))


class _Made:
    """In a pickle, it stands for what a function makes of these parts."""

    def __init__(self, make: object, *parts: object) -> None:
        self._make, self._parts = make, parts

    def __reduce__(self) -> Any:
        return self._make, self._parts


def _without_init(
    kind: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]
) -> BaseException:
    builtin: Any = next(each for each in kind.__mro__ if each.__module__ == "builtins")
    error: BaseException = builtin.__new__(kind, *args)
    for name, value in (state | {"args": args}).items():
        object.__setattr__(error, name, value)
    return error


def _can_pickle(value: object) -> bool:
    with suppress(Exception):  # a class's own way of pickling may raise anything
        pickle.loads(_pickled(value))
        return True
    return False


def _line_of(error: BaseException) -> str:
    with suppress(Exception):
        return short_line(f"{type(error).__name__}: {error}")
    return type(error).__name__
