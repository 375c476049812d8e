"""Writing one part, in any format and compression."""

from types import NoneType
from typing import Any

from msgspec.structs import replace

from peermr.errors import InputError, NodeError, Refused
from peermr.formats.compression import CODEC_BY_NAME, Compressor
from peermr.formats.interface import Column, Write, WriteOptions, Writer
from peermr.formats.records import as_pairs
from peermr.formats.registry import output_format
from peermr.showing import show
from peermr_protocol.records.spec import Layout

COMPRESSIONS = tuple(CODEC_BY_NAME)


def part_suffix(format: str, compression: str | None) -> str:
    suffix = output_format(format).suffix
    if compression is None:
        return suffix
    if compression not in COMPRESSIONS:
        raise Refused(f"unknown compression {compression!r}; choose from {', '.join(COMPRESSIONS)}")
    if own_codec(format, compression):
        return suffix
    codec = CODEC_BY_NAME[compression]
    try:
        codec.load()
    except NodeError as error:
        raise Refused(str(error)) from None
    return suffix + codec.suffix


def own_codec(format: str, compression: str | None) -> str | None:
    """The format's name for the codec, if it applies that itself."""
    known = output_format(format).own_codecs
    if known is None or compression is None:
        return None
    if (name := CODEC_BY_NAME[compression].name) not in known:
        raise Refused(f"{format} has no compression {compression}; choose from {', '.join(known)}")
    return known[name]


class PairWriter:
    """Turns one part's pairs into its bytes.

    Unless `options` say to write None as a key, the first batch decides: if it has no other key,
    values stand alone. A key that comes later spoils the part. Its layout shows that, and the task
    is run again (see the protocol's agreement.py).
    """

    def __init__(
        self,
        write: Write,
        format: str,
        compression: str | None = None,
        options: WriteOptions = WriteOptions(),  # noqa: B008 (it is frozen)
    ) -> None:
        self._name, self._format = format, output_format(format)
        self._compressor = None
        if compression and self._format.own_codecs is None:
            self._compressor = Compressor(write, CODEC_BY_NAME[compression])
            write = self._compressor.write
        self._write, self._options = write, options
        self._writer: Writer | None = None
        self.records = 0
        self._keyless = 0
        self._is_spoiled = False
        # Lines come in other pieces than batches do, which may change a compressor's bytes.
        self.takes_lines = self._format.takes_lines and compression is None
        self.takes_encoded = self._format.takes_encoded

    def write(self, keys: Column, values: Column) -> None:
        """Raises InputError, which names the pair, if the format cannot hold one."""
        self.records += len(keys)
        if not keys or self._is_spoiled:
            return
        if self._format.drops_null_keys and not self._options.writes_null:
            if set(map(type, keys)) == {NoneType}:
                self._keyless += len(keys)
            elif self._keyless:
                self._is_spoiled = True
                return
            else:
                self._options = replace(self._options, writes_null=True)
        writer = self._opened()
        try:
            writer.write(keys, values)
        except InputError:
            _blame_a_pair(writer, keys, values)
            raise

    def write_table(self, batch: Any) -> None:
        """The rows of a pyarrow.RecordBatch, as pairs with the key None."""
        if self._format.takes_tables:
            self.records += len(batch)
            self._opened().write_table(batch)
            return
        for keys, values in as_pairs([batch]):
            self.write(keys, values)

    def write_encoded(self, data: bytes, count: int, has_keys: bool) -> None:
        """Write pairs as `records.encoded` gives them, if it `takes_encoded`."""
        self.records += count
        self._opened().write_encoded(data, count, has_keys)

    def write_lines(self, data: bytes, count: int) -> None:
        """Write the part's first pairs, as text with keys, if it `takes_lines`."""
        if not self._options.writes_null:
            self._options = replace(self._options, writes_null=True)
        self.records += count
        self._opened().write_lines(data, count)

    def close(self) -> Layout:
        writer = self._opened()
        writer.close()
        if self._compressor:
            self._compressor.close()
        return writer.describe(Layout(self._name, keyless=self._keyless))

    def _opened(self) -> Writer:
        if self._writer is None:
            self._writer = self._format.open_writer(self._write, self._options)
        return self._writer


def _blame_a_pair(writer: Writer, keys: Column, values: Column) -> None:
    for key, value in zip(keys, values, strict=True):
        try:
            writer.write([key], [value])
        except InputError as error:
            pair = f"the record {show(value)}" if key is None else f"the pair of key {show(key)}"
            raise InputError(f"{pair} cannot be written: {error.message}") from None
