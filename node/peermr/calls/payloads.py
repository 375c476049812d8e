"""Pickling a call's function and arguments, without the user's definitions and large values."""

import math
import pickle
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType
from typing import Any, NamedTuple

import cloudpickle

from peermr.calls.repeats import Repeats
from peermr.calls.snapshots import DEFINITIONS, is_own
from peermr.engine.calls.forms import PROTOCOL, Failing, defined, fill_sibling, sibling_of
from peermr.engine.calls.seeding import seeded_anew
from peermr.job.sharing.large import LARGE_BYTES, stored_pickles
from peermr.job.sharing.process_objects import reduce_process_object, reduce_shared_array
from peermr.job.sharing.stored import Stored, collecting
from peermr.job.tracebacks import is_users_code
from peermr.job.travel.class_names import has_its_name
from peermr.job.travel.named_modules import add_module_of
from peermr.job.travel.pickled import JobPickler
from peermr.job.variables.generators import generator_kind, shared_generators
from peermr.job.variables.looking import is_a

Definitions = dict[int, Any]
"""Functions, classes and modules of the user's, each by its `id`."""
ReduceLarge = Callable[[Any], Any]

_MAX_FAMILIES = _MAX_BY_NAME = 256
_UNPICKLABLE = "The call's function or one of its arguments cannot be pickled."


class Payload(NamedTuple):
    data: bytes
    definitions: Definitions  # which its setup must bring
    libraries: dict[str, None]  # the installed modules that it or earlier payloads name
    stored: list[Stored]  # the shared and large values that it refers to


class Payloads:
    """Makes payloads, on any thread."""

    def __init__(self, modules: set[str] | None = None) -> None:
        """It adds the modules that the payloads name to `modules`."""
        self._modules = modules
        self._repeats = Repeats()
        self._reduce_large: ReduceLarge = self._repeats.reduce
        self._reduce_in_large_call: ReduceLarge = self.reduce_at_once
        self._families = _Families()
        self._idle: list[CallPickler] = []  # to make a pickler costs more than most calls' pickles

    def reduce_at_once(self, value: Any) -> Any:
        """How to pickle a large array that is known to serve many calls. Else None."""
        return self._repeats.reduce(value, at_once_bytes=0)

    def reducing_with(self, reduce_large: ReduceLarge) -> "Payloads":
        other = Payloads(self._modules)
        other._families, other._repeats = self._families, self._repeats
        other._reduce_large = other._reduce_in_large_call = reduce_large
        return other

    def of_call(
        self,
        function: object,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        inner: Iterable[object] = (),
    ) -> Payload:
        """A call's payload. Its large arguments lie in blocks, if they seem to serve many calls.

        If the function makes several calls, `inner` are the arguments of those.
        """
        payload = self.of(call := (function, args, kwargs))
        if len(payload.data) < LARGE_BYTES:
            return payload
        with collecting() as stored:
            pickler = CallPickler(self._families, self._reduce_in_large_call, self._modules)
            parts = [pickler.add(each) for each in (*inner, function, *args, *kwargs.values())]
            if not sum(map(self._repeats.is_worth_storing, parts)):
                return payload
            rest, definitions, libraries = pickler.take(call)
            return Payload(stored_pickles(parts, rest), definitions, libraries, stored)

    def of_initializer(self, function: object, args: tuple[Any, ...]) -> Payload:
        """An initializer's payload. Its arguments are like globals, which a fork would inherit."""

        def reduce(value: Any) -> Any:
            return reduce_shared_array(value) or self.reduce_at_once(value)

        return self.reducing_with(reduce).of_call(function, args, {})

    def of_function(self, function: object) -> Payload:
        """The payload of a sweep's function. Each worker seeds the generators in its copy."""

        def reduce(value: Any) -> Any:
            if generator_kind(type(value)):
                return seeded_anew, (cloudpickle.dumps(value),)
            return self.reduce_at_once(value)

        data, definitions, libraries, stored = self.reducing_with(reduce).of(function)
        with collecting() as large:
            return Payload(stored_pickles((), data), definitions, libraries, stored + large)

    def pickler_for_items(self) -> "CallPickler":
        """A pickler that stores a large array only when it comes again, as most items don't."""
        reduce_large = partial(self._repeats.reduce, at_once_bytes=math.inf)
        return CallPickler(self._families, reduce_large, self._modules)

    def of_error(self, error: Exception) -> bytes:
        """A pickle that raises the error, in place of an item that has none."""
        kind = type(error) if type(error).__module__ == "builtins" else pickle.PicklingError
        return pickle.dumps(Failing(kind, str(error), [_UNPICKLABLE]), PROTOCOL)

    def of(self, value: object) -> Payload:
        try:
            pickler = self._idle.pop()
        except IndexError:
            pickler = CallPickler(self._families, self._reduce_large, self._modules)
        try:
            with collecting() as stored:
                data, definitions, libraries = pickler.take(value)
        except Exception as error:
            error.add_note(_UNPICKLABLE)
            raise
        self._idle.append(pickler)
        return Payload(data, definitions, libraries, stored)


class _Pieces(list[bytes]):
    write = list.append


class CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles the user's definitions as numbers, and gathers them for the setup."""

    memo: Any

    def __init__(
        self, families: "_Families", reduce_large: ReduceLarge, modules: set[str] | None
    ) -> None:
        self._modules = modules
        self._pieces = _Pieces()
        super().__init__(self._pieces, PROTOCOL)
        self._families = families
        self._reduce_large = reduce_large
        self.definitions: Definitions = {}
        self._libraries: dict[str, None] = {}
        self._by_name: dict[int, Any] = {id(defined): defined}  # those known to be pickled by name

    def add(self, value: object) -> bytes:
        """A pickle to which later ones may refer."""
        pickle.Pickler.dump(self, value)
        pieces = self._pieces
        data = pieces[0] if len(pieces) == 1 else b"".join(map(_flat, pieces))
        pieces.clear()
        return data

    def alone(self, value: object) -> bytes:
        """A pickle that stands by itself. `definitions` goes on growing."""
        try:
            return self.add(value)
        except BaseException:
            self._pieces.clear()
            raise
        finally:
            self.memo = {}  # `clear_memo` would keep the size of the largest pickle so far

    def take(self, value: object) -> tuple[bytes, Definitions, dict[str, None]]:
        """The last pickle of a series, and the definitions and libraries in all of it."""
        data = self.alone(value)
        definitions, self.definitions = self.definitions, {}
        self.globals_ref.clear()
        return data, definitions, self._libraries

    def reducer_override(self, value: Any) -> Any:
        if (number := id(value)) in self._by_name:
            return NotImplemented
        if number in self.definitions:
            return defined, (number,)
        if not is_a(value, DEFINITIONS):
            if self._modules is not None and callable(value) and not is_own(type(value)):
                add_module_of(value, self._modules)
            if generator_kind(type(value)) and value in shared_generators().values():
                return JobPickler(()).reducer_override(value)  # as in `submit(random.random)`
            return self._reduce_large(value) or reduce_process_object(value) or NotImplemented
        if not is_own(value):
            if self._modules is not None:
                add_module_of(value, self._modules)
            self._libraries[getattr(value, "__module__", None) or value.__name__] = None
            reduced = super().reducer_override(value)
            if reduced is NotImplemented and len(self._by_name) < _MAX_BY_NAME:
                self._by_name[number] = value
            return reduced
        if type(value) is FunctionType and not has_its_name(value):
            if not is_users_code(value.__code__.co_filename):  # a library has wrapped one of theirs
                return super().reducer_override(value)
            if template := self._families.template_of(value):
                return sibling_of, (template,), _state_of(value), None, None, fill_sibling
        self.definitions[number] = value
        return defined, (number,)


def _flat(piece: Any) -> Any:
    return piece.raw() if type(piece) is pickle.PickleBuffer else piece


class _Families:
    """The functions that one `lambda` or inner `def` has made.

    The first is a definition like any other. If there are more, as in a loop, each would need a
    new setup. So they share one template, and a call brings only its closure and defaults.
    """

    def __init__(self) -> None:
        self._known: dict[tuple[int, int], tuple[weakref.ref[FunctionType], FunctionType]] = {}
        self._lock = threading.Lock()

    def template_of(self, function: FunctionType) -> FunctionType | None:
        code, names = function.__code__, function.__globals__
        with self._lock:
            if (key := (id(code), id(names))) not in self._known:
                if len(self._known) == _MAX_FAMILIES:
                    del self._known[next(iter(self._known))]
                cells = tuple(CellType() for _ in code.co_freevars)
                self._known[key] = weakref.ref(function), FunctionType(code, names, closure=cells)
            first, template = self._known[key]
        if function is first() or function is template or _needs_a_setup(function):
            return None
        return template


def _cells_of(function: FunctionType) -> dict[int, Any]:
    contents = {}
    for index, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):  # it is empty
            contents[index] = cell.cell_contents
    return contents


def _needs_a_setup(function: FunctionType) -> bool:
    """Whether its closure has what no call may copy: a random generator, or shared memory."""
    held = (
        getattr(each, "bit_generator", each)
        for each in _cells_of(function).values()
        if type(each).__module__.startswith(("random", "numpy", "torch._C"))
    )
    return any(generator_kind(type(each)) or reduce_shared_array(each) for each in held)


def _state_of(function: FunctionType) -> tuple[dict[int, Any], dict[str, Any]]:
    names = ("__defaults__", "__kwdefaults__", "__name__", "__qualname__", "__module__", "__doc__")
    return _cells_of(function), {name: getattr(function, name) for name in names} | vars(function)
