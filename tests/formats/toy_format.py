"""A format that peermr does not have: eight bytes for a pair of numbers."""

import struct

from peermr.formats.interface import InputFormat, OutputFormat, Writer
from peermr.formats.registry import register

PAIR = struct.Struct("<II")


class PairsInput(InputFormat):
    def can_split(self, path, options):
        return True

    def find_borders(self, given, start, cuts):
        return [cut - cut % PAIR.size for cut in cuts]

    def read(self, given, start, end):
        given.file.seek(start)
        if data := given.file.read()[: end - start]:
            yield tuple(zip(*PAIR.iter_unpack(data), strict=True))


class PairsWriter(Writer):
    def __init__(self, write):
        self._write = write

    def write(self, keys, values):
        self._write(b"".join(map(PAIR.pack, keys, values)))


class PairsOutput(OutputFormat):
    suffix = ".pairs"
    printable = False
    next_input = "pairs"

    def open_writer(self, write, options):
        return PairsWriter(write)

    def read_back(self, part):
        with part.open() as file:
            return PAIR.iter_unpack(file.read())


register("pairs", input=PairsInput, output=PairsOutput)
