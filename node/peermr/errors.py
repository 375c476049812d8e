"""The errors that peermr raises, each named for whose fault it is."""

import linecache
import re

from peermr.hiding import hide_secrets
from peermr_protocol.records.attempts import Failure

_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d+), in .+$(?!\n    )', re.MULTILINE)
# Control characters but for tab and line feed, overrides of the writing direction, and surrogates.
_UNSAFE = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"

HOW_TO_ASK = (
    "(Nodes install the packages that a job asks for: in a `# /// script` block, with "
    '`--requirements FILE`, or from Python with `connect(requirements=["client", "NAME"])`.)'
)


class PeermrWarning(UserWarning):
    """Something about a job that the command would have pointed out, such as skipped records."""


class PeermrError(Exception):
    """The base of every error that peermr raises on purpose."""

    in_callers_words: str | None = None
    """The message with keywords in place of flags, once the error has left the Python API."""

    def __str__(self) -> str:
        return self.in_callers_words or self._describe()

    def _describe(self) -> str:
        return super().__str__()


class Refused(PeermrError):
    """The request was turned down before anything started."""


class ClusterUnreachable(PeermrError):
    """No node of the cluster answers."""


class LostTouch(ClusterUnreachable):
    """A job was accepted and may still end well, but its client can do no more for it."""

    def __init__(self, job_id: str, cause: str) -> None:
        super().__init__(job_id, cause)
        self.job_id = job_id
        self.cause = cause

    def _describe(self) -> str:
        return (
            f"{self.cause}\njob {self.job_id} has not ended; once that is mended, "
            f"`peermr wait {self.job_id}` takes it up again"
        )


class InputError(PeermrError):
    """The data or the job is wrong in a way that no retry can mend."""

    def __init__(self, message: str, path: str | None = None, offset: int | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.path = path
        self.offset = offset

    def _describe(self) -> str:
        place = describe_place(self.path, self.offset)
        return f"{place}: {self.message}" if place else self.message


class NodeError(PeermrError):
    """This machine cannot work on the job, though another might."""


class BlockUnavailable(PeermrError):
    """No node could supply a block."""


class CallFailed(PeermrError):
    """A call has neither a result nor an exception of its own: it keeps killing its worker, say."""


class Unfit(PeermrError):
    """This node cannot run a call. If no other can either, `outcome` is the call's result."""

    def __init__(self, outcome: bytes) -> None:
        super().__init__(outcome)
        self.outcome = outcome


class JobFailed(PeermrError):
    """A job failed or was cancelled. The message holds the remote traceback.

    If the job's code raised an exception, `__cause__` is one of its class and with its text.
    """

    def __init__(self, job_id: str, failure: Failure | None, kept: str = "") -> None:
        super().__init__(job_id, failure, kept)
        self.kept = kept
        """What the job has kept for `--resume`, in a sentence; empty if nothing."""
        self.job_id = job_id
        self.failure = failure
        """What went wrong and where; None if the job was cancelled."""

    def _describe(self) -> str:
        end = "was cancelled" if self.failure is None else f"failed{describe_failure(self.failure)}"
        return printable(f"job {self.job_id} {end}" + (f"\n{self.kept}" if self.kept else ""))


class RemoteTraceback(Exception):
    """A worker's traceback. It is made the cause of the exception, so that Python prints it."""


def printable(text: str) -> str:
    """The text with an escape sequence for each character that a terminal would act on."""
    return re.sub(_UNSAFE, lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str) -> str:
    return printable(text).replace("\n", r"\n").replace("\t", r"\t")


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters, ending in "..." if some were cut. Secrets go first."""
    text = hide_secrets(text)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def describe_place(path: str | None, offset: int | None) -> str:
    return (path or "") + ("" if path is None or offset is None else f", offset {offset}")


def describe_failure(failure: Failure) -> str:
    """The rest of a sentence that ends in "failed": the task, the cause and the record."""
    lines = [f" in task {failure.task}:" if failure.task else ":"]
    if failure.traceback:
        lines.append(describe_traceback(failure))
    lines.append(failure.message)
    if failure.path is not None:
        lines.append(f"  input:  {describe_place(failure.path, failure.offset)}")
    if failure.record is not None:
        lines.append(f"  record: {failure.record}")
    if failure.log_tail:
        lines.append("  the task's log ends:")
        lines.extend(f"    {line}" for line in failure.log_tail.splitlines())
    return "\n".join(lines)


def describe_traceback(failure: Failure) -> str:
    return with_source_lines(failure.traceback)


def with_source_lines(traceback: str) -> str:
    return _FRAME_WITHOUT_SOURCE.sub(_add_source, traceback.rstrip())


def _add_source(frame: re.Match[str]) -> str:
    """The frame with its line of source, if that is in a notebook's cell, which no node has."""
    line = linecache.getline(frame[1], int(frame[2])) if frame[1] in linecache.cache else ""
    return f"{frame[0]}\n    {line.strip()}" if line else frame[0]
