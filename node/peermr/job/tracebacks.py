"""An exception as its user should see it: one line, and the frames of their own code."""

import os
import traceback
from pathlib import Path

from peermr.errors import InputError, shorten
from peermr.hiding import hide_secrets

_MAX_FRAMES = 3
_MAX_LINE = 500
# Frames of the compiled core name their files as the build saw them.
_OWN_CODE = (str(Path(__file__).parents[1]) + os.sep, "<frozen ", "node/peermr/core/compiled/")
_GENERATED = ("<string>", "__init__")  # of a dataclass, such as Step
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep


def summarize(error: BaseException) -> str:
    error = _unwrapped(error)
    if isinstance(error, InputError):
        return short_line(" ".join([error.message, *getattr(error, "__notes__", ())]))
    lines = traceback.format_exception_only(error)
    # A SyntaxError's place comes first, indented.
    return short_line(" ".join(line for line in lines if not line.startswith(" ")))


def user_traceback(error: BaseException, folder: Path) -> str:
    """The last few frames of the user's own code."""
    error = _unwrapped(error)
    frames = _outside_frames(error)
    own = [frame for frame in frames if not is_library(frame.filename)]
    # A library's frames may explain its own error, but never one of peermr's.
    frames = own if own or isinstance(error, InputError) else frames
    if isinstance(error, SyntaxError) and error.filename and os.path.exists(error.filename):
        frames.append(traceback.FrameSummary(error.filename, error.lineno, "<module>"))
    lines = ["Traceback (most recent call last):"] if frames else []
    for frame in frames[-_MAX_FRAMES:]:
        name = frame.filename.removeprefix(f"{folder}{os.sep}")
        lines.append(f'  File "{name}", line {frame.lineno}, in {frame.name}')
        if frame.line:
            lines.append(f"    {short_line(frame.line)}")
    return "\n".join(lines)


def is_library(path: str) -> bool:
    """Whether a path lies in the standard library or in an installed package."""
    return (
        path.startswith(_STANDARD_LIBRARY) or "/site-packages/" in path or "/dist-packages/" in path
    )


def is_users_code(path: str) -> bool:
    return not is_library(path) and not path.startswith(_OWN_CODE)


def _outside_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [
        frame
        for frame in frames
        if not frame.filename.startswith(_OWN_CODE) and (frame.filename, frame.name) != _GENERATED
    ]


def in_user_code(error: BaseException) -> bool:
    return not all(is_library(frame.filename) for frame in _outside_frames(error))


def _unwrapped(error: BaseException) -> BaseException:
    # A generator turns a stray StopIteration into a RuntimeError that has lost the guilty frame.
    if type(error) is RuntimeError and isinstance(error.__cause__, StopIteration):
        return error.__cause__
    return error


def short_line(text: str) -> str:
    text = " ".join(hide_secrets(text)[: 2 * _MAX_LINE].strip().splitlines())
    return shorten(text, _MAX_LINE)
