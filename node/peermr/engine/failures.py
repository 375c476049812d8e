"""From an exception to a Failure: whose fault it is, and the few lines that explain it."""

import errno
import os
import traceback
from collections.abc import Iterator
from pathlib import Path

from peermr.engine.position import Position
from peermr.engine.programs import ProgramFailed
from peermr.engine.runs import RegionLost
from peermr.errors import BlockUnavailable, InputError, NodeError
from peermr_protocol.tasks import Blame, Failure

_MAX_FRAMES = 3
_MAX_LINE = 500
_OWN_CODE = (str(Path(__file__).parents[1]) + os.sep, "<frozen ")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def failure_of(error: BaseException, position: Position, folder: Path, task: str) -> Failure:
    """`folder` is where the job's files lie, and is left out of their names."""
    for cause in _causes(error):
        # A reducer meets this error in its values, and may have wrapped it in one of its own.
        if isinstance(cause, RegionLost):
            return Failure("region", _line(str(cause)), task=task, map_index=cause.map_index)
    if isinstance(error, NodeError | BlockUnavailable):
        return Failure(_blame(error), _line(str(error)), task=task)
    if isinstance(error, ProgramFailed):
        return Failure("raised", _line(str(error)), path=position.path, task=task)
    if isinstance(error, InputError) and error.path is not None:
        return Failure("input", summarize(error), path=error.path, offset=error.offset, task=task)
    if _lacks_a_side_file(error):
        error.add_note("(A job runs in a folder of its own. FILES = [...] puts files there.)")
    offset, record = position.find()
    return Failure(
        _blame(error),
        summarize(error),
        user_traceback(error, folder),
        position.path,
        offset,
        record,
        task=task,
    )


def is_records_fault(error: Exception) -> bool:
    """Whether skipping the record is a fair answer to this error."""
    return _blame(error) in ("raised", "input") and not isinstance(error, MemoryError)


def summarize(error: BaseException) -> str:
    error = _unwrapped(error)
    if isinstance(error, InputError):
        return _line(" ".join([error.message, *getattr(error, "__notes__", ())]))
    lines = traceback.format_exception_only(error)
    # A SyntaxError's place comes first, indented.
    return _line(" ".join(line for line in lines if not line.startswith(" ")))


def user_traceback(error: BaseException, folder: Path) -> str:
    """The last few frames of the user's own code."""
    error = _unwrapped(error)
    frames = _outside_frames(error)
    frames = [frame for frame in frames if not is_library(frame.filename)] or frames
    if isinstance(error, SyntaxError) and error.filename and os.path.exists(error.filename):
        frames.append(traceback.FrameSummary(error.filename, error.lineno, "<module>"))
    lines = ["Traceback (most recent call last):"] if frames else []
    for frame in frames[-_MAX_FRAMES:]:
        name = frame.filename.removeprefix(f"{folder}{os.sep}")
        lines.append(f'  File "{name}", line {frame.lineno}, in {frame.name}')
        if frame.line:
            lines.append(f"    {_line(frame.line)}")
    return "\n".join(lines)


def is_library(path: str) -> bool:
    """Whether a path lies in the standard library or in an installed package."""
    return (
        path.startswith(_STANDARD_LIBRARY) or "/site-packages/" in path or "/dist-packages/" in path
    )


def _blame(error: BaseException) -> Blame:
    if isinstance(error, BlockUnavailable):
        return "block"
    if isinstance(error, InputError):
        return "input"
    if isinstance(error, NodeError | ModuleNotFoundError):
        return "node"
    if isinstance(error, OSError) and (error.errno in _DISK_FULL or not _in_user_code(error)):
        return "node"
    return "raised"


def _lacks_a_side_file(error: BaseException) -> bool:
    name = error.filename if isinstance(error, FileNotFoundError) else None
    return isinstance(name, str) and not os.path.isabs(name)


def _outside_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith(_OWN_CODE)]


def _in_user_code(error: BaseException) -> bool:
    return not all(is_library(frame.filename) for frame in _outside_frames(error))


def _unwrapped(error: BaseException) -> BaseException:
    # A generator turns a stray StopIteration into a RuntimeError that has lost the guilty frame.
    if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
        return error.__cause__
    return error


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__context__


def _line(text: str) -> str:
    text = " ".join(text[: 2 * _MAX_LINE].strip().splitlines())
    return text if len(text) <= _MAX_LINE else text[: _MAX_LINE - 3] + "..."
