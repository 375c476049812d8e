"""The errors that peermr raises, each named for whose fault it is."""

import linecache
import re

from peermr_protocol.records.attempts import Failure

_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d+), in .+$(?!\n    )', re.MULTILINE)


class PeermrError(Exception):
    """The base of every error that peermr raises on purpose."""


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

    def __str__(self) -> str:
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

    def __str__(self) -> str:
        place = describe_place(self.path, self.offset)
        return f"{place}: {self.message}" if place else self.message


class NodeError(PeermrError):
    """This machine cannot work on the job, though another might."""


class BlockUnavailable(PeermrError):
    """No node could supply a block."""


class JobFailed(PeermrError):
    """A job failed or was cancelled. The message holds the remote traceback."""

    def __init__(self, job_id: str, failure: Failure | None, kept: str = "") -> None:
        super().__init__(job_id, failure, kept)
        self.kept = kept
        """What the job has kept for `--resume`, in a sentence; empty if nothing."""
        self.job_id = job_id
        self.failure = failure
        """What went wrong and where; None if the job was cancelled."""

    def __str__(self) -> str:
        end = "was cancelled" if self.failure is None else f"failed{describe_failure(self.failure)}"
        return f"job {self.job_id} {end}" + (f"\n{self.kept}" if self.kept else "")


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters, ending in "..." if some were cut."""
    return text if len(text) <= limit else text[: limit - 3] + "..."


def describe_place(path: str | None, offset: int | None) -> str:
    return (path or "") + ("" if path is None or offset is None else f", offset {offset}")


def describe_failure(failure: Failure) -> str:
    """The rest of a sentence that ends in "failed": the task, the cause and the record."""
    lines = [f" in task {failure.task}:" if failure.task else ":"]
    if failure.traceback:
        lines.append(_FRAME_WITHOUT_SOURCE.sub(_add_source, failure.traceback.rstrip()))
    lines.append(failure.message)
    if failure.path is not None:
        lines.append(f"  input:  {describe_place(failure.path, failure.offset)}")
    if failure.record is not None:
        lines.append(f"  record: {failure.record}")
    if failure.log_tail:
        lines.append("  the task's log ends:")
        lines.extend(f"    {line}" for line in failure.log_tail.splitlines())
    return "\n".join(lines)


def _add_source(frame: re.Match[str]) -> str:
    """A notebook's cell is no file that a node could read, but its kernel remembers it."""
    line = linecache.getline(frame[1], int(frame[2])) if frame[1] in linecache.cache else ""
    return f"{frame[0]}\n    {line.strip()}" if line else frame[0]
