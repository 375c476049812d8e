"""The input formats that take each file whole."""

from collections.abc import Iterator
from typing import BinaryIO

from peermr.errors import InputError
from peermr.formats.compression import open_decompressed
from peermr.formats.interface import BATCH_BYTES, Batch, InputFile, InputFormat, OnBad
from peermr.formats.lines import BOM, check_not_wide, describe_undecodable

MAX_FILE_BYTES = 512 << 20  # a whole file is held as one value


class FilesInput(InputFormat):
    decodes = True

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        if text := _read_whole(given.file, given.path, given.options.encoding, given.on_bad):
            yield [given.path], [text]


class JobReaderInput(InputFormat):
    """Stands for the job's own `reader`, which the engine calls with each file."""

    uses_job_reader = True
    reads_empty_files = True  # only the reader knows what it makes of one

    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        raise InputError("only a job that has a reader can read this input", given.path)


def _read_whole(file: BinaryIO, path: str, encoding: str, on_bad: OnBad) -> str:
    data = bytearray()
    with open_decompressed(file, path) as content:
        while piece := content.read(BATCH_BYTES):
            data += piece
            if len(data) > MAX_FILE_BYTES:
                message = f"the files format has a limit of {MAX_FILE_BYTES >> 20} MB a file"
                raise InputError(f"{message}; read this one as lines, or with reader(file)", path)
    try:
        check_not_wide(bytes(data[:8]), path, encoding)
        return data.decode(encoding).removeprefix(BOM)
    except InputError as error:
        on_bad(error)
    except UnicodeError as error:
        on_bad(InputError(describe_undecodable(error, encoding, len(data)), path, 0))
    return ""
