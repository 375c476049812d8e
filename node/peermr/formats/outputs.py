"""Writing one part, in any format and compression."""

import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import NoneType

from peermr.errors import InputError, NodeError, Refused
from peermr.formats.compression import CODEC_BY_NAME, Compressor
from peermr.formats.interface import BATCH_BYTES, Column, Write, WriteOptions, Writer
from peermr.formats.null_keys import NullKeys
from peermr.formats.registry import output_format
from peermr.showing import show
from peermr_protocol.records.spec import Layout

COMPRESSIONS = tuple(CODEC_BY_NAME)
MAX_UNDECIDED_PAIRS = 100_000  # each is written twice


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
    """Turns one part's pairs into its bytes."""

    def __init__(
        self,
        write: Write,
        format: str,
        compression: str | None = None,
        options: WriteOptions = WriteOptions(),  # noqa: B008 (it is frozen)
        null_keys: NullKeys = "undecided",
    ) -> None:
        self._name, self._format = format, output_format(format)
        self._compressor = None
        if compression and self._format.own_codecs is None:
            self._compressor = Compressor(write, CODEC_BY_NAME[compression])
            write = self._compressor.write
        self._keyless = 0
        self._undecided = null_keys == "undecided" and self._format.drops_null_keys
        self._writes_null = null_keys == "null" or self._undecided
        self._open = partial(self._open_writer, options)
        self._write, self._scratch = write, options.scratch
        self._drafts: dict[bool, tuple[_Draft, Writer]] = {}  # by whether it writes null
        self._writer = None if self._undecided else self._open(write, self._writes_null)

    def write(self, keys: Column, values: Column) -> None:
        """Raises InputError, which names the pair, if the format cannot hold one."""
        if not keys:
            return
        types = list(map(type, keys))
        if self._undecided:
            self._try_to_decide(types)
        self._keyless += types.count(NoneType)
        for writer in [self._writer] if self._writer else [w for _, w in self._drafts.values()]:
            try:
                writer.write(keys, values)
            except InputError:
                _blame_a_pair(writer, keys, values)
                raise

    def close(self) -> Layout:
        writer = self._writer or self._decide(writes_null=False)
        writer.close()
        if self._compressor:
            self._compressor.close()
        is_null = self._writes_null and self._format.drops_null_keys
        return writer.describe(Layout(self._name, keyless=0 if is_null else self._keyless))

    def _open_writer(self, options: WriteOptions, write: Write, writes_null: bool) -> Writer:
        return self._format.open_writer(write, replace(options, writes_null=writes_null))

    def _try_to_decide(self, types: list[type]) -> None:
        """Until a pair has another key than None, the part is written both ways."""
        first_keyed = next((n for n, kind in enumerate(types) if kind is not NoneType), None)
        if first_keyed is not None:
            if self._keyless + first_keyed > MAX_UNDECIDED_PAIRS:
                raise InputError(
                    f"more than {MAX_UNDECIDED_PAIRS:,} pairs with the key None were written as "
                    "values alone, and now a pair has a key; give every pair a key, or none"
                )
            self._decide(writes_null=True)
            self._undecided = False
        elif self._keyless + len(types) > MAX_UNDECIDED_PAIRS:
            if self._writer is None:
                self._decide(writes_null=False)
        elif not self._drafts:
            for writes_null in (False, True):
                draft = _Draft(self._scratch)
                self._drafts[writes_null] = draft, self._open(draft, writes_null)

    def _decide(self, *, writes_null: bool) -> Writer:
        self._writes_null = writes_null
        if self._drafts:
            self._drafts[not writes_null][0].discard()
            draft, self._writer = self._drafts[writes_null]
            draft.pass_on(self._write)
        else:
            self._writer = self._open(self._write, writes_null)
        return self._writer


class _Draft:
    """Holds what is written to it, until it is told where that goes."""

    def __init__(self, scratch: Path | None) -> None:
        self._held = tempfile.SpooledTemporaryFile(8 << 20, dir=str(scratch) if scratch else None)  # noqa: SIM115
        self._write: Write = self._held.write

    def __call__(self, data: bytes) -> None:
        self._write(data)

    def pass_on(self, write: Write) -> None:
        self._held.seek(0)
        while piece := self._held.read(BATCH_BYTES):
            write(piece)
        self.discard()
        self._write = write

    def discard(self) -> None:
        self._held.close()


def _blame_a_pair(writer: Writer, keys: Column, values: Column) -> None:
    for key, value in zip(keys, values, strict=True):
        try:
            writer.write([key], [value])
        except InputError as error:
            pair = f"the record {show(value)}" if key is None else f"the pair of key {show(key)}"
            raise InputError(f"{pair} cannot be written: {error.message}") from None
