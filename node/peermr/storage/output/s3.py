"""Publishing on S3, which cannot rename: copy the parts, and then `_SUCCESS`.

An output is never replaced there, because one job's late delete could hit the next job's files.
"""

import errno
import hashlib
from collections.abc import Sequence

from peermr.errors import NodeError, Refused
from peermr.storage.files import unique_name
from peermr.storage.output.commit import OutputStore
from peermr.storage.output.places import final_names
from peermr.storage.output.store import ObjectStore
from peermr.storage.output.success import SUCCESS_NAME, encode_success
from peermr_protocol.records.attempts import Part, Receipt, Verdict

# A larger object is copied in pieces of this size, so that no request is silent for long.
COPY_PIECE_BYTES = 256 << 20


class S3Output(OutputStore):
    """Everything published is a copy out of staging, so a late publisher finds nothing to copy.

    Every copy is also conditional on a free name, though not all servers heed that. Staging exists
    for as long as its marker object is there and not empty.
    """

    _store: ObjectStore

    @property
    def _marker(self) -> str:
        return f"{self._staging}/open"

    def add_receipt(self, receipt: Receipt) -> None:
        super().add_receipt(receipt)
        # Unlike a deleted folder, a retired prefix still takes a late attempt's objects.
        with self.failing("stage a receipt for"):
            if not self._has_staging():
                self._store.remove(self._staging)

    def _check_output(self, overwrite: bool, number: int) -> bool:
        # After an earlier job, --overwrite may have been given only to cancel that one.
        if self._is_obstructed():
            trouble = "exists, and --overwrite does not work on an object store; delete it or "
            raise Refused(f"output {self.claim.output} {trouble}choose another name")
        if overwrite and number == 0:
            raise Refused(
                "--overwrite does not work on an object store, except to cancel an unfinished "
                f"job; leave it out, since nothing is at {self.claim.output}"
            )
        return False

    def _make_staging(self) -> None:
        mark = unique_name().encode()
        self._store.create(self._marker, mark)
        self._store.create(self._marker, b"again")
        if self._store.read(self._marker) == b"again" and not self._is_number_taken():
            raise OSError(errno.ENOTSUP, "the server ignores conditional puts (If-None-Match)")

    def _is_number_taken(self) -> bool:
        """Whether another job has won this claim number, and may have deleted this staging."""
        return self._store.size(self._claim_path) is not None

    def _has_staging(self) -> bool:
        return bool(self._store.size(self._marker))

    def _is_obstructed(self) -> bool:
        # A mere folder marker, which some tools make, is no output.
        return bool(self._store.names(self.claim.output) or self._store.size(self.claim.output))

    def _build(self, result: str, verdict: Verdict) -> None:
        self._store.write(result, encode_success(self.claim, verdict), sync=True)

    def _publish(self, result: str, verdict: Verdict) -> None:
        def copy_part(named: tuple[str, Part]) -> None:
            name, part = named
            self._copy(self._staged.part_path(part.name), name, part.size, part.sha256)

        try:
            if (success := self._store.read(result)) is None:
                raise FileNotFoundError(result)
            self._store.each(copy_part, final_names(self.claim, verdict).items())
            self._copy(result, SUCCESS_NAME, len(success), hashlib.sha256(success).hexdigest())
        except (FileNotFoundError, FileExistsError) as error:
            # If staging is gone as a whole, another process has published the output.
            if not self._has_staging():
                return
            if isinstance(error, FileNotFoundError):
                message = f"a staged part of output {self.claim.output} was deleted"
                raise NodeError(message) from error
            raise NodeError(
                f"something else has appeared at {error.filename}; "
                f"job {self.claim.job} can publish once that is moved away"
            ) from error

    def _copy(self, source: str, name: str, size: int, sha256: str) -> None:
        target = f"{self.claim.output}/{name}"
        if not self._store.copy(source, target, size, sha256):
            raise FileExistsError(errno.EEXIST, "it has other content", target)

    def _retire(self) -> None:
        if not self._store.remove(self._marker):
            self._store.write(self._marker, b"", sync=True)

    def _share(self, source: str, target: str, part: Part) -> None:
        self._store.copy(source, target, part.size, part.sha256)

    def _make_private_folder(self, path: str) -> None:
        """A prefix needs no making."""

    def _is_cheap_to_read(self, parts: Sequence[Part]) -> bool:
        """An ETag already stands for the content, and the store guards against decay itself."""
        return False

    def _free_space(self) -> None:
        """A success needs the staged parts themselves, so none may go before the decision."""

    def _stop_late_writers(self, verdict: Verdict) -> None:
        self._store.abort_uploads(self._staging)
        # The last request of a copy in pieces needs no source, so deleting that does not stop it.
        if any(part.size > COPY_PIECE_BYTES for part in verdict.parts):
            self._store.abort_uploads(self.claim.output)
