"""The exception that a task raised, made anew in the client as the cause of a `JobFailed`.

It is made from the failure's one line, in which secrets are hidden. A pickle of the exception would
carry them, and failures lie in every node's ledger.
"""

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from peermr.errors import RemoteTraceback, describe_traceback, printable
from peermr_protocol.records.attempts import Failure

_HINT = r" +\([^()]*(?:--skip-bad-records \d+ allows|To get dicts|FILES = )[^()]*\)"
_EXCEPTION_LINE = rf"(?s)[\w.<>]+(?:: .*?)?(?=(?:{_HINT})*\Z)"


class _StandIn(BaseException):
    """The base of classes that stand for one that the client lacks, or cannot make from a text."""

    def __str__(self) -> str:
        return str(self.args[0])


def exception_line(failure: Failure) -> str:
    """The start of the message that shows an exception, without the hints that peermr has added.

    Empty if the message is all peermr's own.
    """
    line = re.match(_EXCEPTION_LINE, failure.message)
    return line[0] if line else ""


def cause_of(failure: Failure) -> BaseException | None:
    """None if no exception was raised, as when a worker died or a file could not be parsed."""
    name, _, text = printable(exception_line(failure)).partition(": ")
    kinds = [kind for kind in _subclasses(BaseException) if _shown_name(kind) == name]
    if not kinds and not (name and failure.traceback):
        return None
    # Of classes with one name, as after a cell has run again, the newest comes last.
    error = _made_anew(kinds[-1], text) if kinds else _stand_in(name, Exception, text)
    if failure.traceback:
        error.__cause__ = RemoteTraceback(f"\n{printable(describe_traceback(failure))}")
    return error


def _subclasses(base: type[BaseException]) -> Iterator[type[BaseException]]:
    for kind in type.__subclasses__(base):
        if not issubclass(kind, _StandIn):
            yield kind
            yield from _subclasses(kind)


def _shown_name(kind: type) -> str:
    """As a traceback shows it."""
    is_bare = kind.__module__ in ("builtins", "__main__")
    return kind.__qualname__ if is_bare else f"{kind.__module__}.{kind.__qualname__}"


def _made_anew(kind: type[BaseException], text: str) -> BaseException:
    ways: list[Callable[[], BaseException]] = [
        lambda: kind(text) if text else kind(),
        lambda: kind(ast.literal_eval(text)),  # a KeyError shows the repr of its key
        lambda: _stand_in(_shown_name(kind), kind, text),
    ]
    for way in ways:
        with suppress(Exception):  # the class wants other arguments, or has no subclasses
            if str(error := way()) == text:
                return error
    return _stand_in(_shown_name(kind), Exception, text)


def _stand_in(name: str, base: type[BaseException], text: str) -> BaseException:
    namespace = {"__module__": "builtins", "__qualname__": name, "__init__": BaseException.__init__}
    kind = type(name.rpartition(".")[2], (_StandIn, base), namespace)
    error: BaseException = kind(text)
    return error
