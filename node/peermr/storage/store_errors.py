"""What a store can answer besides "here it is", and what each answer means for a job."""

import errno
from typing import ClassVar

from peermr.errors import LostTouch, NodeError, shorten
from peermr.storage.files import describe_error, is_disk_full
from peermr_protocol.records.attempts import Blame, Failure

# What a network mount gives while its server is away. Requests to URLs give the first.
NO_ANSWER = (
    *(errno.ETIMEDOUT, errno.EIO, errno.ENOTCONN, errno.ESTALE),
    *(errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ECONNABORTED, errno.ECONNRESET),
)

_MESSAGE_CHARACTERS = 1000


class StoreError(NodeError):
    """The trouble is with the store, and not with the machine that met it."""

    blame: ClassVar[Blame]
    parts: tuple[str, ...] = ()

    def failure(self, task: str | None = None) -> Failure:
        message = shorten(str(self), _MESSAGE_CHARACTERS)
        return Failure(self.blame, message, task=task, parts=self.parts)


class StoreUnavailable(StoreError):
    """The store did not answer. What was asked for may be there, and may have been done."""

    blame = "store"


class StoreFull(StoreError):
    """The output's store has no room, whichever node writes to it."""

    blame = "input"


class ClaimGone(StoreError):
    """The job's claim was deleted, so nothing can be decided or published for it any more."""

    blame = "claim"


class PartDamaged(StoreError):
    """Staged parts are not what their tasks wrote, and must be made again."""

    blame = "part"

    def __init__(self, message: str, parts: tuple[str, ...]) -> None:
        super().__init__(message)
        self.parts = parts


class OutcomeUnknown(LostTouch):
    """A client gave up a job that cannot outlive it, and the store did not say how it ended."""

    def __str__(self) -> str:
        return (
            f"{self.cause}\nthe outcome of job {self.job_id} is not known yet. Once that is "
            "mended, run it again: if it had succeeded, that completes its output and says so"
        )


def explain(action: str, error: OSError) -> NodeError:
    """The error to raise in place of this one. The action is what follows "cannot"."""
    message = f"cannot {action}: {describe_error(error)}"
    if is_disk_full(error):
        return StoreFull(f"{message}; make room there, or choose an output on another disk")
    return StoreUnavailable(message) if error.errno in NO_ANSWER else NodeError(message)
