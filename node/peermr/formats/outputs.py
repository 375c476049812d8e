"""Writing one part, in any format and compression."""

from peermr.errors import NodeError, Refused
from peermr.formats.compression import CODEC_BY_NAME, Compressor
from peermr.formats.interface import Column, OutputFormat, Write, Writer
from peermr.formats.registry import output_format

COMPRESSIONS = tuple(CODEC_BY_NAME)


def part_suffix(format: str, compression: str | None) -> str:
    suffix = output_format(format, chosen=True).suffix
    if compression is None:
        return suffix
    if compression not in COMPRESSIONS:
        raise Refused(f"unknown compression {compression!r}; choose from {', '.join(COMPRESSIONS)}")
    codec = CODEC_BY_NAME[compression]
    try:
        codec.load()
    except NodeError as error:
        raise Refused(str(error)) from None
    return suffix + codec.suffix


def open_writer(write: Write, format: str, compression: str | None) -> Writer:
    if compression is None:
        return output_format(format).open_writer(write)
    return _CompressedWriter(Compressor(write, CODEC_BY_NAME[compression]), output_format(format))


class _CompressedWriter:
    def __init__(self, compressor: Compressor, format: OutputFormat) -> None:
        self._compressor = compressor
        self._writer = format.open_writer(compressor.write)

    def write(self, keys: Column, values: Column) -> None:
        self._writer.write(keys, values)

    def close(self) -> None:
        self._writer.close()
        self._compressor.close()
