"""Between a command's lines and pairs that the sort can order, by the job's rules for keys."""

import re
import zlib
from decimal import Decimal
from typing import Any

from peermr.engine.stream.pipes import LinePairs, joined_lines, output_pairs, shuffled_pairs
from peermr.job.hadoop import KeyRange, KeyRules

_NUMBER = re.compile(rb"-?(?:\d+(?:\.\d+)?|\.\d+)")
_INVERTED = bytes(range(255, -1, -1))


class PlainKeys:
    """A line's key ends at its first tab, and keys sort as bytes."""

    def mapped_pairs(self, block: bytes) -> LinePairs:
        return shuffled_pairs(block)

    def combined_pairs(self, block: bytes) -> LinePairs:
        return shuffled_pairs(block)

    def unshuffled_pairs(self, block: bytes) -> LinePairs:
        return output_pairs(block)

    def lines(self, keys: list[Any], values: list[bytes]) -> bytes:
        return joined_lines(keys, values)


class KeyFields(PlainKeys):
    """Keys by Hadoop's key-field settings.

    A pair's key is a tuple: what the comparator compares, and then the line's key itself. So equal
    keys stay together, whatever the comparator says of others.
    """

    def __init__(self, rules: KeyRules) -> None:
        self._rules = rules

    def mapped_pairs(self, block: bytes) -> LinePairs:
        return self._pairs(block, self._rules.separator, self._rules.fields)

    def combined_pairs(self, block: bytes) -> LinePairs:
        """A combiner writes lines as it got them, with a tab after the key."""
        return self._pairs(
            block, b"\t", self._rules.fields if self._rules.separator == b"\t" else 1
        )

    def unshuffled_pairs(self, block: bytes) -> LinePairs:
        return [(key[-1] + rest, b"") for key, rest in self.mapped_pairs(block)]

    def lines(self, keys: list[Any], values: list[bytes]) -> bytes:
        return joined_lines([key[-1] for key in keys], values)

    def partition(self, key: Any, reducers: int) -> int:
        pieces = [self._piece(key[-1], each) for each in self._rules.partition_by] or [key[-1]]
        return zlib.crc32(b"\n".join(pieces)) % reducers

    def _pairs(self, block: bytes, separator: bytes, fields: int) -> LinePairs:
        pairs: LinePairs = []
        for line in block.split(b"\n")[:-1]:
            parts = line.split(separator, fields)
            key, rest = line, b""
            if len(parts) > fields:
                # As in Hadoop, a tab takes the place of the separator that ends the key.
                key, rest = separator.join(parts[:fields]), b"\t" + parts[fields]
            pairs.append(((*(self._order(key, each) for each in self._rules.sort_by), key), rest))
        return pairs

    def _order(self, key: bytes, place: KeyRange) -> bytes | int | Decimal:
        piece = self._piece(key, place)
        if place.numeric:  # what does not start with a number counts as 0, as in `sort -n`
            text = found[0] if (found := _NUMBER.match(piece.lstrip())) else b"0"
            if len(text) < 19 and b"." not in text:
                return -int(text) if place.reverse else int(text)
            number = Decimal(text.decode())
            return number.copy_negate() if place.reverse else number
        if place.reverse:  # the ending sorts after all else, so that "ab" comes before "a"
            return piece.translate(_INVERTED).replace(b"\xff", b"\xff\x00") + b"\xff\xff"
        return piece

    def _piece(self, key: bytes, place: KeyRange) -> bytes:
        separator = self._rules.key_separator
        fields = key.split(separator)[place.first_field - 1 : place.last_field]
        if place.last_character and place.first_field + len(fields) - 1 == place.last_field:
            fields[-1:] = [field[: place.last_character] for field in fields[-1:]]
        return separator.join(fields)[place.first_character - 1 :]
