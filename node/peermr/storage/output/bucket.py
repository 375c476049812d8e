"""A Store on S3. Each request is repeated by itself while it gets no answer."""

import contextlib
import contextvars
import errno
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

from peermr.storage import s3_objects, urls
from peermr.storage.files import checksum_of
from peermr.storage.outages import NoAnswer, brief_patience
from peermr.storage.output import s3
from peermr.storage.output.staging import PartWriter
from peermr.storage.output.store import Stamp, T, U
from peermr.storage.ranges import BlockwiseReader
from peermr.storage.s3_objects import address_of, call, version_of
from peermr.storage.store_errors import NO_ANSWER, explain

# An upload has at most 10,000 pieces, and a worker holds one in memory: parts up to 160 GB.
# All but the last are of exactly this size, which Cloudflare R2 demands.
UPLOAD_PIECE_BYTES = 16 << 20
REQUESTS_AT_ONCE = 10  # as many as botocore keeps connections for
DELETES_PER_REQUEST = 1000

_IF_ABSENT = {"IfNoneMatch": "*"}
_CHECKSUM_FIELD = "sha256"
_NOT_IMPLEMENTED = 501


class Bucket:
    def read(self, path: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            return s3_objects.get(path)[0]
        return None

    def write(self, path: str, data: bytes, *, sync: bool) -> None:
        call("put_object", path, Body=data)

    def create(self, path: str, data: bytes) -> None:
        try:
            call("put_object", path, Body=data, **_IF_ABSENT)
        except OSError as error:
            # Servers differ in how they tell the loser, and a retried winner is told the same.
            if error.errno in NO_ANSWER or self.size(path) is None:
                raise

    def names(self, folder: str) -> list[str]:
        with contextlib.suppress(FileNotFoundError):
            return [name for name, _ in _list(f"{folder}/", Delimiter="/") if name]
        return []

    def size(self, path: str) -> int | None:
        return None if (found := s3_objects.head(path)) is None else int(found["ContentLength"])

    def stamps(self, folder: str, names: Sequence[str]) -> dict[str, Stamp]:
        if len(names) == 1:
            found = s3_objects.head(f"{folder}/{names[0]}")
            return {names[0]: _stamp(found, "ContentLength")} if found else {}
        listed = _list(f"{folder}/") if names else ()
        return {name: _stamp(found, "Size") for name, found in listed}

    def remove(self, path: str) -> bool:
        try:
            paths = [path + name for name, _ in _list(path) if name[:1] in ("", "/")]
        except FileNotFoundError:
            return True
        left: list[str] = []
        for start in range(0, len(paths), DELETES_PER_REQUEST):
            left += _delete_together(paths[start : start + DELETES_PER_REQUEST])
        # Some servers know only single deletes. If one of those is refused, so will the rest be.
        return all(map(_delete, left[:1])) and all(self.each(_delete, left[1:]))

    def each(self, action: Callable[[T], U], items: Iterable[T]) -> list[U]:
        context = contextvars.copy_context()  # it holds the caller's patience
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            return list(pool.map(lambda item: context.copy().run(action, item), items))

    def is_shared_with(self, host: str, path: str) -> bool:
        return True

    def sync_folder(self, path: str) -> None:
        """What S3 has acknowledged is safe."""

    def create_part(self, name: str, path: str) -> PartWriter:
        return _ObjectPartWriter(name, path)

    def open(self, path: str, size: int) -> BinaryIO:
        def fetch(start: int, end: int) -> bytes:
            try:
                return s3_objects.get(path, Range=f"bytes={start}-{end - 1}")[0]
            except OSError as error:
                raise explain(f"read {path}", error) from error

        return io.BufferedReader(BlockwiseReader(size, fetch))

    def copy(self, source: str, target: str, size: int, sha256: str) -> bool:
        settings = {"Metadata": {_CHECKSUM_FIELD: sha256}}
        try:
            if size <= s3.COPY_PIECE_BYTES:
                origin = {"CopySource": address_of(source), "MetadataDirective": "REPLACE"}
                _if_absent("copy_object", target, **origin, **settings)
            elif (found := s3_objects.head(target)) is not None:
                return self._holds(target, found, size, sha256)
            else:
                self._copy_in_pieces(source, target, size, settings)
        except OSError as error:
            # Another publisher may have been first, or an earlier try that got no answer.
            if error.errno in NO_ANSWER or (found := s3_objects.head(target)) is None:
                raise
            return self._holds(target, found, size, sha256)
        return True

    def _holds(self, path: str, found: dict[str, Any], size: int, sha256: str) -> bool:
        if found["ContentLength"] != size:
            return False
        checksum = {k.lower(): v for k, v in found.get("Metadata", {}).items()}.get(_CHECKSUM_FIELD)
        if checksum is None:
            with self.open(path, size) as file:
                checksum = checksum_of(file)
        return bool(checksum == sha256)

    def _copy_in_pieces(self, source: str, target: str, size: int, settings: Any) -> None:
        upload = _Upload(target, **settings)

        def copy_piece(start: int) -> None:
            span = f"bytes={start}-{min(start + s3.COPY_PIECE_BYTES, size) - 1}"
            number = start // s3.COPY_PIECE_BYTES + 1
            upload.add(
                "upload_part_copy", number, CopySource=address_of(source), CopySourceRange=span
            )

        try:
            self.each(copy_piece, range(0, size, s3.COPY_PIECE_BYTES))
            _if_absent("complete_multipart_upload", target, **upload.whole())
        except OSError as error:
            if error.errno not in NO_ANSWER:
                upload.abort()
            # A process that ended an earlier job for this output late may have aborted it.
            if isinstance(error, FileNotFoundError) and self.size(source) is not None:
                raise NoAnswer("the copy was aborted") from error
            raise

    def abort_uploads(self, folder: str) -> None:
        prefix = f"{address_of(folder)['Key']}/"
        with _if_allowed():
            for upload in call("list_multipart_uploads", folder, Prefix=prefix).get("Uploads", ()):
                path = f"{urls.place_of(folder)}/{upload['Key']}"
                with _if_allowed():
                    call("abort_multipart_upload", path, UploadId=upload["UploadId"])


def _list(prefix: str, **arguments: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """What follows the prefix in each name that has it, with the object's details."""
    key = address_of(prefix)["Key"]
    while True:
        page = call("list_objects_v2", prefix, Prefix=key, **arguments)
        for folder in page.get("CommonPrefixes", ()):
            yield folder["Prefix"][len(key) : -1], folder
        for found in page.get("Contents", ()):
            yield found["Key"][len(key) :], found
        if not page.get("IsTruncated"):
            return
        arguments["ContinuationToken"] = page["NextContinuationToken"]


def _stamp(found: dict[str, Any], size_field: str) -> Stamp:
    return Stamp(found[size_field], version_of(found["ETag"]))


def _if_absent(method: str, path: str, **arguments: Any) -> None:
    try:
        call(method, path, **arguments, **_IF_ABSENT)
    except OSError as error:
        if urls.status_of(error) != _NOT_IMPLEMENTED:
            raise
        call(method, path, **arguments)


@contextlib.contextmanager
def _if_allowed() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in NO_ANSWER:
            raise


def _delete_together(paths: list[str]) -> list[str]:
    """Returns the paths that were not deleted."""
    with _if_allowed():
        objects = [{"Key": address_of(path)["Key"]} for path in paths]
        answer = call("delete_objects", paths[0], Delete={"Objects": objects, "Quiet": True})
        return [f"{urls.place_of(paths[0])}/{error['Key']}" for error in answer.get("Errors", ())]
    return paths


def _delete(path: str) -> bool:
    with _if_allowed():
        with contextlib.suppress(FileNotFoundError):
            call("delete_object", path)
        return True
    return False


class _Upload:
    """An object that is written in pieces, and appears only once it is completed."""

    def __init__(self, path: str, **settings: Any) -> None:
        self._path = path
        self._id = call("create_multipart_upload", path, **settings)["UploadId"]
        self._pieces: dict[int, dict[str, Any]] = {}

    def __len__(self) -> int:
        return len(self._pieces)

    def add(self, method: str, number: int, **content: Any) -> None:
        answer = call(method, self._path, UploadId=self._id, PartNumber=number, **content)
        answer = answer.get("CopyPartResult", answer)
        proofs = {name: answer[name] for name in ("ETag", "ChecksumSHA256") if name in answer}
        self._pieces[number] = {"PartNumber": number, **proofs}

    def whole(self) -> dict[str, Any]:
        """The arguments of the request that completes it."""
        pieces = [self._pieces[number] for number in sorted(self._pieces)]
        return {"UploadId": self._id, "MultipartUpload": {"Parts": pieces}}

    def abort(self) -> None:
        with contextlib.suppress(OSError):
            call("abort_multipart_upload", self._path, UploadId=self._id)


class _ObjectPartWriter(PartWriter):
    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path.rpartition("/")[0])
        self._path = path
        self._pending = bytearray()
        self._upload: _Upload | None = None

    def _append(self, data: bytes) -> None:
        self._pending += data
        while len(self._pending) > UPLOAD_PIECE_BYTES:
            self._send_piece()

    def _send_piece(self) -> _Upload:
        if self._upload is None:
            self._upload = _Upload(self._path)
        piece = bytes(memoryview(self._pending)[:UPLOAD_PIECE_BYTES])
        self._upload.add("upload_part", len(self._upload) + 1, Body=piece)
        del self._pending[:UPLOAD_PIECE_BYTES]
        return self._upload

    def _seal(self) -> tuple[str, ...]:
        if self._upload is None:
            found = call("put_object", self._path, Body=bytes(self._pending))
        else:
            with contextlib.suppress(FileNotFoundError):  # a try that got no answer completed it
                call("complete_multipart_upload", self._path, **self._send_piece().whole())
            found = s3_objects.head(self._path)
            if found is None or found["ContentLength"] != self._size:
                raise OSError(errno.ECANCELED, "its upload was aborted")
        self._version = version_of(found["ETag"])
        return ()

    def _discard(self) -> None:
        if self._upload is not None:
            with brief_patience():
                self._upload.abort()
