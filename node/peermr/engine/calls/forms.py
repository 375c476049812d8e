"""The bytes that a client and a worker exchange for calls. Nodes never look inside them.

The first byte tells the forms apart. A pickle's is 0x80, and each of the others has a letter.

    payload   a pickle of (function, args, kwargs), or BUNDLE and a `Bundle`
    outcome   a pickle of the result, or RAISED and a `Raised`, or LOST; of a bundle, a report
    told      while a call runs: STDERR and what it wrote there, or a report on its bundle

A bundle is many items for one function. In it and in its reports, an *entry* is a tuple of one
pickle or outcome. Only a number, a string or a longer tuple of numbers stands for itself. A report
is REPORT and `(entries, seconds)`. It has an entry for each item that has begun, and `...` for one
with no news. The other items are given back: this run will not begin them.

Both ends run one version of Python, so `marshal` can pack these. It takes 20 ns for a number.
"""

import marshal
import pickle
from types import CellType, FunctionType
from typing import Any, NamedTuple

from peermr.job.travel.pickled_code import unpickler_of
from peermr_protocol.records.spec import Code, Record

PROTOCOL = 5
BUNDLE, RAISED, LOST, REPORT, STDERR = b"B", b"E", b"L", b"R", b"S"
NUMBERS = frozenset((int, float, bool, type(None)))
STRINGS = frozenset((str, bytes))  # whose size counts

BUNDLE_SECONDS = 0.02
"""What a bundle should take. It is late after twice as long."""
ASYNC_BUNDLE_SECONDS = 1.0
"""The same for an async function. Its slot is only partly used while a bundle's last calls end."""
BUNDLE_BYTES = 1 << 20
"""What its items, or its results, should come to."""

definitions: dict[int, Any] = {}
"""In a worker: the user's functions, classes and modules that the loaded setup has brought."""


class PackedSetup(Record, frozen=True):
    """The code that many calls share. Its entry is a pickle of `definitions`."""

    code: Code
    lineage: str  # setups of one lineage differ only in that the later have more definitions
    generation: int  # its place in the lineage
    modules: tuple[str, ...]  # the user's, which the entry fills
    initializer: bytes | None  # a payload
    environment: dict[str, str]
    argv: tuple[bytes, ...]  # the client's
    added: tuple[bytes, ...] = ()  # more entries, whose definitions join the entry's


class Bundle(NamedTuple):
    sweep: str  # the same for all bundles of one `imap`, which share a copy of the function
    function: bytes
    takes_tuples: bool  # whether an item is a tuple of arguments
    concurrency: int  # of an async function; else 0
    entries: list[Any]


class Raised(NamedTuple):
    pickle: bytes  # of the exception
    line: str  # its class and text
    traceback: str


class Failing(NamedTuple):
    """Stands for an item that cannot be pickled. To unpickle it raises the error."""

    kind: type[Exception]
    text: str
    notes: list[str]

    def __reduce__(self) -> Any:
        return _fail, tuple(self)


def _fail(kind: type[Exception], text: str, notes: list[str]) -> None:
    error = kind(text)
    error.__notes__ = notes
    raise error


def packed(letter: bytes, fields: tuple[Any, ...]) -> bytes:
    return letter + marshal.dumps(tuple(fields))


def unpacked(data: bytes) -> Any:
    return marshal.loads(memoryview(data)[1:])


def unpickled(data: bytes) -> Any:
    """A pickle, or what stands for a series of them whose large ones lie in blocks."""
    if data.startswith(pickle.PROTO):
        return pickle.loads(data)
    return unpickler_of(data, pickle.Unpickler).load()


def defined(number: int) -> Any:
    """What a payload has in place of a definition."""
    return definitions[number]


def sibling_of(template: FunctionType) -> FunctionType:
    """Another function of the same code and globals. Its closure may hold the function itself."""
    cells = tuple(CellType() for _ in template.__code__.co_freevars)
    return FunctionType(template.__code__, template.__globals__, closure=cells)


def fill_sibling(function: FunctionType, state: tuple[dict[int, Any], dict[str, Any]]) -> None:
    contents, attributes = state
    for index, cell in enumerate(function.__closure__ or ()):
        if index in contents:
            cell.cell_contents = contents[index]
    for name, value in attributes.items():
        setattr(function, name, value)
