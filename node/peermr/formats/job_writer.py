"""The output format that stands for the job's own `writer(file, pairs)`."""

import os
import tempfile
from collections.abc import Iterator
from typing import Any

from peermr.errors import InputError, Refused
from peermr.formats.interface import (
    BATCH_BYTES,
    Column,
    OutputFormat,
    OutputPart,
    Write,
    WriteOptions,
    Writer,
)
from peermr.formats.records import RecordsWriter, read_records


class JobWriterOutput(OutputFormat):
    def open_writer(self, write: Write, options: WriteOptions) -> Writer:
        return _CallingWriter(write, options)

    def read_back(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        raise Refused(
            f"{part.path} was written by the job's own writer, so peermr cannot tell its pairs; "
            "open the parts yourself, or give them to a job with a reader"
        )


class _CallingWriter(Writer):
    """The pairs wait on disk until the task has made them all.

    The user's function then gets a real file, since many libraries seek in the one they write.
    """

    def __init__(self, write: Write, options: WriteOptions) -> None:
        self._write, self._options = write, options
        self._waiting = tempfile.TemporaryFile(dir=options.scratch)  # noqa: SIM115
        self._records = RecordsWriter(self._waiting.write)

    def write(self, keys: Column, values: Column) -> None:
        self._records.write(keys, values)

    def close(self) -> None:
        assert self._options.job_writer is not None
        with self._waiting, tempfile.TemporaryDirectory(dir=self._options.scratch) as folder:
            self._records.close()
            self._waiting.seek(0)
            batches = read_records(self._waiting, "the pairs for the writer")
            pairs = (pair for batch in batches for pair in zip(*batch, strict=True))
            path = os.path.join(folder, "part")
            with open(path, "w+b") as file:
                self._options.job_writer(file, pairs)
            if next(pairs, None) is not None:
                raise InputError("the writer returned before it had taken all of its part's pairs")
            with open(path, "rb") as written:
                while piece := written.read(BATCH_BYTES):
                    self._write(piece)
