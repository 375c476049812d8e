"""A format that peermr does not have: eight bytes for a pair of numbers."""

import struct
from types import SimpleNamespace

from peermr.formats.interface import InputFormat, OutputFormat
from peermr.formats.registry import register

PAIR = struct.Struct("<II")


class PairsInput(InputFormat):
    def can_split(self, path, options):
        return True

    def find_borders(self, given, start, cuts):
        return [cut - cut % PAIR.size for cut in cuts]

    def read(self, given, start, end):
        given.file.seek(start)
        if data := given.file.read(end - start):
            yield tuple(zip(*PAIR.iter_unpack(data), strict=True))


class PairsOutput(OutputFormat):
    suffix = ".pairs"
    printable = False
    next_input = "pairs"

    def open_writer(self, write):
        return SimpleNamespace(
            write=lambda keys, values: write(b"".join(map(PAIR.pack, keys, values))),
            close=lambda: None,
        )

    def read_back(self, part):
        return PAIR.iter_unpack(part.file.read())


register("pairs", input=PairsInput, output=PairsOutput)
