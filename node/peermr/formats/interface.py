"""What a format must say of itself. registry.py lists the formats."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, BinaryIO, Protocol

from peermr.errors import InputError
from peermr_protocol.records.spec import ReadOptions

BATCH_BYTES = 1 << 20

Batch = tuple[Sequence[Any], Sequence[Any]]  # keys, and as many values
Column = list[Any]
OnBad = Callable[[InputError], None]
Write = Callable[[bytes], object]


def raise_error(error: InputError) -> None:
    raise error


@dataclass(frozen=True)
class InputFile:
    """One open input, and how to read it.

    A bad record goes to `on_bad`, and is left out if that returns. What is wrong with the file as a
    whole is raised.
    """

    file: BinaryIO  # seekable, and still compressed
    path: str
    options: ReadOptions
    on_bad: OnBad = raise_error
    batch_bytes: int = BATCH_BYTES


class InputFormat(ABC):
    """From the bytes of a file to records. Only `read` is required."""

    keyed_by_offset = False
    decodes = False  # whether the file is text in the input's encoding
    uses_job_reader = False
    reads_empty_files = False
    options: tuple[str, ...] = ()  # the fields of ReadOptions that only such a format honours

    def can_split(self, path: str, options: ReadOptions) -> bool:
        """Whether ranges of the file can be read apart. If not, `read` gets the whole file."""
        return False

    def check(self, given: InputFile) -> None:  # noqa: B027 (most formats have nothing to check)
        """Raise InputError, before the job begins, for what the file's start shows to be wrong."""

    def find_borders(self, given: InputFile, start: int, cuts: list[int]) -> list[int]:
        """Move the ascending cuts to where `read` can begin, as it can at `start`."""
        return cuts

    @abstractmethod
    def read(self, given: InputFile, start: int, end: int) -> Iterator[Batch]:
        """The records that begin from `start` up to `end`. A sample is taken through this too."""


class Writer(Protocol):
    def write(self, keys: Column, values: Column) -> None:
        """Raises InputError for a pair that the format cannot hold."""

    def close(self) -> None:
        """Writes whatever is still held back."""


@dataclass(frozen=True)
class OutputPart:
    """One open part of a finished output."""

    file: BinaryIO  # decompressed
    path: str
    records: int
    modules: Mapping[str, ModuleType]  # where the classes of its pairs are sought first


class OutputFormat(ABC):
    """From pairs to the bytes of one part, and back."""

    suffix = ""
    printable = True
    next_input: str | None = None  # the input format that reads it, if not just any for text

    @abstractmethod
    def open_writer(self, write: Write) -> Writer: ...

    @abstractmethod
    def read_back(self, part: OutputPart) -> Iterator[tuple[Any, Any]]:
        """The pairs that a `Result` gives."""

    def join(self, parts: Iterable[OutputPart]) -> Iterator[bytes]:
        """All the parts as one file, in pieces that end with a line."""
        for part in parts:
            while piece := part.file.read(BATCH_BYTES):
                yield piece + part.file.readline()
