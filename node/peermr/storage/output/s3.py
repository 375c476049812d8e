"""Publishing on S3, which cannot rename: copy the parts, and then `_SUCCESS`."""

import contextlib
import errno
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

from peermr.errors import NodeError, Refused
from peermr.storage import urls
from peermr.storage.files import unique_name
from peermr.storage.output.commit import OutputStore
from peermr.storage.output.staging import PartWriter
from peermr.storage.output.success import SUCCESS_NAME, encode_success, part_names
from peermr_protocol.records.attempts import Receipt, Verdict

# An upload has at most 10,000 pieces, and a worker holds one in memory: parts up to 160 GB.
UPLOAD_PIECE_BYTES = 16 << 20
PARALLEL_COPIES = 8
DELETES_PER_REQUEST = 1000


class Bucket:
    """A Store on S3. It avoids the s3fs calls that take `[`, `*` or `?` in a name for a glob."""

    def __init__(self, url: str) -> None:
        self._url = url

    @contextlib.contextmanager
    def _s3(self) -> Iterator[Any]:
        # A client does not survive a fork, so it is looked up in fsspec's cache each time.
        with urls.as_os_errors():
            yield urls.file_system(self._url)

    def read(self, path: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError), self._s3() as s3:
            return bytes(s3.cat_file(path))
        return None

    def write(self, path: str, data: bytes, *, sync: bool) -> None:
        with self._s3() as s3:
            s3.pipe_file(path, data)

    def create(self, path: str, data: bytes) -> None:
        try:
            with self._s3() as s3:
                s3.pipe_file(path, data, mode="create")
        except OSError:
            # Servers differ in how they tell the loser, and a retried winner is told the same.
            if self.size(path) is None:
                raise

    def names(self, folder: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError), self._s3() as s3:
            prefix = f"{s3._strip_protocol(folder)}/"
            entries = s3.ls(folder)
            return [name for e in entries if e.startswith(prefix) and (name := e[len(prefix) :])]
        return []

    def size(self, path: str) -> int | None:
        with contextlib.suppress(FileNotFoundError), self._s3() as s3:
            return int(s3.info(path)["size"])
        return None

    def remove(self, path: str) -> None:
        with contextlib.suppress(OSError), self._s3() as s3:
            bucket = s3.split_path(path)[0]
            objects = [{"Key": name.partition("/")[2]} for name in s3.find(path)]
            for start in range(0, len(objects), DELETES_PER_REQUEST):
                batch = {"Objects": objects[start : start + DELETES_PER_REQUEST], "Quiet": True}
                s3.call_s3("delete_objects", Bucket=bucket, Delete=batch)

    def delete(self, path: str) -> None:
        with self._s3() as s3:
            s3.rm_file(path)

    def sync_folder(self, path: str) -> None:
        """What S3 has acknowledged is safe."""

    def create_part(self, name: str, path: str) -> PartWriter:
        with self._s3() as s3:
            file = s3.open(path, "wb", block_size=UPLOAD_PIECE_BYTES)
        return _ObjectPartWriter(name, path, file)

    def open(self, path: str, size: int) -> BinaryIO:
        return urls.open_url(path, size)

    def copy(self, source: str, target: str) -> None:
        with self._s3() as s3:
            s3.cp_file(source, target)


class _ObjectPartWriter(PartWriter):
    def __init__(self, name: str, path: str, file: Any) -> None:
        super().__init__(name, path.rpartition("/")[0])
        self._file = file

    def _append(self, data: bytes) -> None:
        with urls.as_os_errors():
            self._file.write(data)

    def _seal(self) -> tuple[str, ...]:
        with urls.as_os_errors():
            self._file.close()
        return ()

    def _discard(self) -> None:
        with contextlib.suppress(OSError), urls.as_os_errors():
            self._file.discard()
        # Unless the file counts as closed, its finaliser completes the upload after all.
        self._file.closed = True


class S3Output(OutputStore):
    """Everything published is a copy out of staging, so a late publisher finds nothing to copy.

    Staging exists for as long as its marker object does.
    """

    _store: Bucket

    @property
    def _marker(self) -> str:
        return f"{self._staging}/open"

    def add_receipt(self, receipt: Receipt) -> None:
        super().add_receipt(receipt)
        # Unlike a deleted folder, a retired prefix still takes a late attempt's objects.
        with self._failing("stage a receipt for"):
            if not self._has_staging():
                self._store.remove(self._staging)

    def _check_output(self, overwrite: bool) -> bool:
        if self._is_obstructed():
            raise Refused(
                f"output {self.claim.output} exists, and --overwrite does not work on an object "
                "store; delete it or choose another name"
            )
        return False

    def _make_staging(self) -> None:
        mark = unique_name().encode()
        self._store.create(self._marker, mark)
        self._store.create(self._marker, b"again")
        if self._store.read(self._marker) == b"again" and not self._is_number_taken():
            self._store.remove(self._staging)
            raise OSError(errno.ENOTSUP, "the server ignores conditional puts (If-None-Match)")

    def _is_number_taken(self) -> bool:
        """Whether another job has won this claim number, and may have deleted this staging."""
        return self._store.size(self._claim_path) is not None

    def _has_staging(self) -> bool:
        return self._store.size(self._marker) is not None

    def _is_obstructed(self) -> bool:
        # A mere folder marker, which some tools make, is no output.
        return bool(self._store.names(self.claim.output) or self._store.size(self.claim.output))

    def _build(self, result: str, verdict: Verdict) -> None:
        self._store.write(result, encode_success(self.claim, verdict), sync=True)

    def _publish(self, result: str, verdict: Verdict) -> None:
        output = self.claim.output
        sources = [self._part_path(part.name) for part in verdict.parts]
        targets = [f"{output}/{name}" for name in part_names(self.claim, verdict)]
        try:
            with ThreadPoolExecutor(PARALLEL_COPIES) as pool:
                list(pool.map(self._store.copy, sources, targets))
            self._store.copy(result, f"{output}/{SUCCESS_NAME}")
        except FileNotFoundError as error:
            # If staging is gone as a whole, another process has published the output.
            if self._has_staging():
                raise NodeError(f"a staged part of output {output} was deleted") from error

    def _retire(self) -> None:
        self._store.delete(self._marker)
