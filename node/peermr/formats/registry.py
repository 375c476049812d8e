"""The formats by name. No other module knows a format's name, or asks which one it has.

To add a format, write a module with an `InputFormat`, an `OutputFormat` or both (interface.py), and
add one `register` line at the end of this file.
"""

import importlib
import re
from typing import TYPE_CHECKING, Generic, TypeVar, cast

from peermr.errors import Refused

if TYPE_CHECKING:
    from peermr.formats.interface import InputFormat, OutputFormat

DEFAULT_INPUT = "lines"
DEFAULT_OUTPUT = "text"
EXACT = "records"  # keeps every pair as it is: between steps, and for a Result with no output
PARQUET = "parquet"  # the one format that a file's bytes can choose
JOB_READER = "reader"
JOB_WRITER = "writer"
STREAM_TEXT = "lines"
STREAM_BYTES = "bytes"
STREAM_OUTPUT = "raw"
ITEMS = "items"  # the temporary file behind peermr.items
JSON_FILE = "json"  # JSON lines in a .json file, which only a dataset reads as such unasked
DECODED_PARQUET = "decoded parquet"  # a scan's copy of a large row group

# peermr chooses these, and no user can.
_INTERNAL = (JOB_READER, JOB_WRITER, STREAM_OUTPUT, ITEMS, JSON_FILE, DECODED_PARQUET)
_PART_SUFFIX = r"/part-\d+(\.\w+)(?:\.\w+)?$"

F = TypeVar("F")


class _Formats(Generic[F]):
    def __init__(self, side: str) -> None:
        self._side = side
        self.classes: dict[str, type[F] | str] = {}

    def names(self) -> tuple[str, ...]:
        return tuple(name for name in self.classes if name not in _INTERNAL)

    def find(self, name: str, *, chosen: bool = False) -> F:
        """`chosen` says that the name comes from a user."""
        if name not in (self.names() if chosen else self.classes):
            choices = ", ".join(self.names())
            raise Refused(f"unknown {self._side} format {name!r}; choose from {choices}")
        found = self.classes[name]
        if isinstance(found, str):
            module, _, attribute = found.rpartition(".")
            loaded = getattr(importlib.import_module(f"{__package__}.{module}"), attribute)
            found = self.classes[name] = cast("type[F]", loaded)
        return found()


_inputs: "_Formats[InputFormat]" = _Formats("input")
_outputs: "_Formats[OutputFormat]" = _Formats("output")
_by_suffix: dict[str, str] = {}
input_names, input_format = _inputs.names, _inputs.find
output_names, output_format = _outputs.names, _outputs.find


def register(
    name: str,
    *,
    input: "type[InputFormat] | str | None" = None,
    output: "type[OutputFormat] | str | None" = None,
    suffixes: tuple[str, ...] = (),
) -> None:
    """A class that is given by its name in this package is imported when a job first needs it.

    A file with one of the `suffixes` may be read in this format unasked: see unpacking/.
    """
    _by_suffix.update(dict.fromkeys(suffixes, name))
    if input is not None:
        _inputs.classes[name] = input
    if output is not None:
        _outputs.classes[name] = output


def input_with_suffix(suffix: str) -> str | None:
    return _by_suffix.get(suffix)


def formats_with_suffixes() -> tuple[str, ...]:
    return tuple(dict.fromkeys(_by_suffix.values()))


def output_with_suffix(suffix: str) -> str | None:
    names = (name for name in output_names() if output_format(name).suffix == suffix)
    return next(names, None) if suffix else None


def formats_taking(option: str) -> list[str]:
    return [name for name in input_names() if option in input_format(name).options]


def check_part_name(path: str, format: str) -> None:
    """Refuse to read the part of an output that is not text in the default way, as lines."""
    if format == DEFAULT_INPUT and (part := re.search(_PART_SUFFIX, path)):
        for written in map(output_format, output_names()):
            if written.suffix == part[1] and not written.printable:
                advice = f"read it with --input-format {written.next_input}"
                raise Refused(f"{path} is not text; {advice}")


register("lines", input="text.LinesInput")
register("text", output="text.TextOutput")
register(
    "csv", input="csv.format.CsvInput", output="csv.format.CsvOutput", suffixes=(".csv", ".tsv")
)
register(
    "jsonl",
    input="json.format.JsonlInput",
    output="json.format.JsonlOutput",
    suffixes=(".jsonl", ".ndjson"),
)
register(JSON_FILE, input="json.format.JsonFileInput", suffixes=(".json",))
register(
    "parquet",
    input="parquet.format.ParquetInput",
    output="parquet.format.ParquetOutput",
    suffixes=(".parquet", ".parq"),
)
register("files", input="whole_files.FilesInput")
register("binary", input="whole_files.BinaryInput")
register("bytes", input="text.BytesInput")
register("records", input="records.RecordsInput", output="records.RecordsOutput")
register("writer", output="job_writer.JobWriterOutput")
register("reader", input="whole_files.JobReaderInput")
register("items", input="items.reading.ItemsInput")
register(DECODED_PARQUET, input="parquet.decoded.DecodedInput")
register("raw", output="text.RawOutput")
