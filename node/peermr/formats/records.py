"""The `records` format: pairs with their types intact, between steps and between jobs.

    "peermr records\\n"
    u8 version
    chunks, each of (keys, values) as two lists
    a chunk of the number of pairs, which shows that the file is whole

Reading one unpickles it, so it must come from someone who may run code on the reader's machine.
"""

import io
import pickle
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import IO, Any

from peermr.errors import InputError
from peermr.formats.chunks import CorruptData, Encoder, make_chunk, read_chunk
from peermr.formats.compression import open_decompressed
from peermr.formats.interface import (
    Batch,
    InputFile,
    InputFormat,
    OutputFormat,
    OutputPart,
    Write,
    Writer,
)
from peermr.stored_pickles import StoredUnpickler

_MAGIC = b"peermr records\n"
_VERSION = 1
_CHUNK_PAIRS = 8192


class RecordsInput(InputFormat):
    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        with open_decompressed(given.file, given.path) as content:
            yield from read_records(content, given.path)


class RecordsOutput(OutputFormat):
    suffix = ".records"
    printable = False
    next_input = "records"

    def open_writer(self, write: Write) -> Writer:
        return RecordsWriter(write)

    def read_back(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        for keys, values in read_records(part.file, part.path, part.modules):
            yield from zip(keys, values, strict=True)


class RecordsWriter:
    def __init__(self, write: Write) -> None:
        self._write = write
        self._encoder = Encoder()
        self._count = 0
        write(_MAGIC + bytes([_VERSION]))

    def write(self, keys: list[Any], values: list[Any]) -> None:
        for start in range(0, len(keys), _CHUNK_PAIRS):
            end = start + _CHUNK_PAIRS
            self._write_chunk((keys[start:end], values[start:end]))
        self._count += len(keys)

    def close(self) -> None:
        self._write_chunk(self._count)

    def _write_chunk(self, content: object) -> None:
        try:
            payload = self._encoder.encode(content)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise InputError(f"a pair cannot be pickled: {error}") from error
        # Never compressed: the bytes would then depend on the version of lz4.
        self._write(b"".join(make_chunk(payload)))


def read_records(
    file: IO[bytes], path: str, modules: Mapping[str, ModuleType] | None = None
) -> Iterator[tuple[list[Any], list[Any]]]:
    """Yield batches of keys and values. Classes are sought in `modules` first, then imported."""
    _check_start(file.read(len(_MAGIC) + 1), path)
    count = 0
    try:
        while type(content := _unpickle(read_chunk(file), path, modules or {})) is tuple:
            count += len(content[0])
            yield content
        if content != count:
            raise CorruptData(f"it holds {count} pairs of {content}")
        if file.read(1):
            raise CorruptData("more data follows its end")
    except CorruptData as error:
        raise InputError(f"this records file is damaged: {error}", path) from error


def _check_start(start: bytes, path: str) -> None:
    if start[:-1] != _MAGIC:
        raise InputError("not a records file; --output-format records writes one", path)
    if start[-1] != _VERSION:
        raise InputError(
            f"a records file of version {start[-1]}, where this peermr reads {_VERSION}", path
        )


def _unpickle(payload: bytes, path: str, modules: Mapping[str, ModuleType]) -> Any:
    try:
        return _Unpickler(payload, modules).load()
    except (ImportError, AttributeError) as error:
        message = f"its pairs are of a class that cannot be imported here: {error}"
        raise InputError(message, path) from error


class _Unpickler(StoredUnpickler):
    def __init__(self, payload: bytes, modules: Mapping[str, ModuleType]) -> None:
        super().__init__(io.BytesIO(payload))
        self._modules = modules

    def find_class(self, module: str, name: str, /) -> Any:
        if module not in self._modules:
            return super().find_class(module, name)
        found = self._modules[module]
        for part in name.split("."):
            found = getattr(found, part)
        return found
