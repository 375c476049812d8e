"""Telling a Python program what the command would print: as warnings, and in its own words."""

import functools
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

from msgspec.structs import replace

from peermr.client.options import Input
from peermr.client.reporting.notebook import in_notebook
from peermr.client.reporting.screen import Screen
from peermr.client.reporting.summary import summary_of
from peermr.client.reporting.terminal import Tone, is_terminal
from peermr.client.reporting.wordings import Remark
from peermr.errors import JobFailed, PeermrError, PeermrWarning, printable
from peermr_protocol.records.messages import Status
from peermr_protocol.records.status import JobStatus

if TYPE_CHECKING:
    from peermr.client.planning import PlannedJob

F = TypeVar("F", bound=Callable[..., Any])

_OWN_CODE = str(PurePath(__file__).parents[2]) + os.sep


class _CallersLine(NamedTuple):
    filename: str
    number: int
    globals: dict[str, Any]


_callers_line: ContextVar[_CallersLine | None] = ContextVar("callers_line", default=None)


def callers_line() -> _CallersLine:
    """The line of the user's program that has called the API."""
    if line := _callers_line.get():
        return line
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(_OWN_CODE):
        frame = frame.f_back
    return _CallersLine(frame.f_code.co_filename, frame.f_lineno, frame.f_globals)


def called_from_python(function: F) -> F:
    """Marks an entry of the Python API: its errors name keywords, and its warnings the caller."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        line = callers_line()
        context = _calling(line, [*arguments, *keywords.values()])
        if not inspect.iscoroutinefunction(function):
            with context:
                return function(*arguments, **keywords)

        # The line was found above, since the caller is not on the stack once a task runs this.
        @functools.wraps(function)
        async def awaited() -> Any:
            with context:
                return await function(*arguments, **keywords)

        return awaited()

    if inspect.iscoroutinefunction(function):
        if sys.version_info >= (3, 12):
            inspect.markcoroutinefunction(call)
        else:
            import asyncio

            vars(call)["_is_coroutine"] = vars(asyncio.coroutines)["_is_coroutine"]
    return cast(F, call)


@contextmanager
def _calling(line: _CallersLine, arguments: list[Any]) -> Iterator[None]:
    outer = _callers_line.set(line)
    try:
        yield
    except PeermrError as error:
        _put_in_callers_words(error, list(_paths_in(arguments)))
        raise
    finally:
        _callers_line.reset(outer)


def _paths_in(arguments: Iterable[Any]) -> Iterator[str]:
    for given in arguments:
        if isinstance(given, Input):
            yield from _paths_in([given.path, given.name])
        elif isinstance(given, list | tuple):
            yield from _paths_in(each for each in given if not isinstance(each, list | tuple))
        elif isinstance(given, str | PurePath):
            yield str(given)


def _put_in_callers_words(error: PeermrError, paths: list[str]) -> None:
    from peermr.client.reporting.causes import cause_of, exception_line
    from peermr.client.reporting.keywords import in_keywords

    if not isinstance(error, JobFailed):
        paths += filter(None, [getattr(error, "path", None)])
        error.in_callers_words = printable(in_keywords(str(error), paths))
        return
    if failure := error.failure:
        error.__cause__ = error.__cause__ or cause_of(failure)
        start = exception_line(failure)
        rest = in_keywords(failure.message.removeprefix(start), [*paths, failure.path or ""])
        failure = replace(failure, message=start + rest)
    error.in_callers_words = str(JobFailed(error.job_id, failure, in_keywords(error.kept, paths)))


class PythonScreen(Screen):
    """Warns of all that the command points out. It prints other lines only with progress on.

    Where warnings are errors, one that comes while the job runs is raised once the job has ended.
    """

    def __init__(self, progress: bool | None = False) -> None:
        if progress is None:
            progress = is_terminal() or in_notebook()
        super().__init__(shows_progress=progress and sys.stderr is not None)
        self._line = callers_line()
        self._raised: PeermrWarning | None = None

    def announce(self, plan: "PlannedJob") -> "PlannedJob":
        plan = super().announce(plan)
        self._raise_warning()
        return plan

    def on_end(self, job: JobStatus) -> None:
        """Warn of what stands out in the summary of a job that succeeded."""
        if job.state == "succeeded":
            for remark in summary_of(job, self.cluster):
                if remark.stands_out:
                    self._point_out_once(remark)
            self._raise_warning()

    def _raise_warning(self) -> None:
        if self._raised is not None:
            raise self._raised

    def _point_out(self, remark: Remark) -> None:
        from peermr.client.reporting.keywords import in_keywords

        filename, number, names = self._line
        try:
            with self._room_to_write():
                warnings.warn_explicit(
                    "\n".join(remark.lines(in_keywords)),
                    PeermrWarning,
                    filename,
                    number,
                    names.get("__name__", "<string>"),
                    names.setdefault("__warningregistry__", {}),
                )
        except PeermrWarning as warning:
            self._raised = self._raised or warning

    def _introduce(self, job: JobStatus, cluster: Status) -> None:
        """A program may run many jobs, and leaves no line behind for each."""

    def _say(self, line: str, tone: Tone = "plain") -> None:
        if self._shows_progress:
            super()._say(line, tone)
