"""The input formats that take each file whole."""

import codecs
from collections.abc import Iterator

from peermr.errors import InputError
from peermr.formats.encodings import BOM, check_start, describe_undecodable
from peermr.formats.interface import BATCH_BYTES, Batch, InputFile, InputFormat
from peermr.notes import note

MAX_FILE_BYTES = 512 << 20  # a whole file is held as one value


class _WholeFiles(InputFormat):
    def read_items(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        for paths, contents in self.read(given, start, end):
            yield paths, list(zip(paths, contents, strict=True))


class FilesInput(_WholeFiles):
    decodes = True
    reads_empty_files = True  # to count them

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        data = _read_whole(given)
        try:
            text = _decode(given, data)
        except InputError as error:
            given.on_bad(error)
            return
        del data
        if text:
            yield [given.path], [text]
        else:
            note("empty_files", example=given.path)


class BinaryInput(_WholeFiles):
    reads_empty_files = True
    takes_any_bytes = True

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        yield [given.path], [_read_whole(given)]


class JobReaderInput(InputFormat):
    """Stands for the job's own `reader`, which the engine calls with each file."""

    uses_job_reader = True
    reads_empty_files = True  # only the reader knows what it makes of one
    takes_any_bytes = True

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        raise InputError("only a job that has a reader can read this input", given.path)


def _read_whole(given: InputFile) -> bytes:
    pieces, size = [], 0
    while piece := given.file.read(BATCH_BYTES):
        pieces.append(piece)
        size += len(piece)
        if size > MAX_FILE_BYTES:
            message = f"a file that is read whole has a limit of {MAX_FILE_BYTES >> 20} MB"
            raise InputError(f"{message}; read this one as lines, or with reader(file)", given.path)
    return b"".join(pieces)


def _decode(given: InputFile, data: bytes) -> str:
    check_start(given, data)
    try:
        # Unlike bytes.decode, this does not take UTF-16 without a mark in the machine's byte order.
        text = codecs.getincrementaldecoder(given.options.encoding)().decode(data, final=True)
    except UnicodeError as error:
        message = describe_undecodable(given, error, len(data), data)
        raise InputError(message, given.path, 0) from None
    return text if given.layout else text.removeprefix(BOM)
