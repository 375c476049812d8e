"""Sizes as users write them: a number with an optional K, M, G or T, in powers of 1,024."""

import re

from peermr.errors import Refused

LARGEST = (1 << 63) - 1  # that the wire holds
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?(?:([KMGT])i?)?B?", re.IGNORECASE)


def parse_size(size: object, name: str, least: str | None = None) -> int:
    """The bytes of a flag or setting that has this `name`. Raises Refused."""
    match = _SIZE.fullmatch(str(size).strip())
    if match is None:
        raise Refused(f"{name} must be a size such as 256M or 2G, not {size!r}")
    size_bytes = int(float(match[1]) * (1 << 10 * " KMGT".index((match[2] or " ").upper())))
    if least is not None and size_bytes < parse_size(least, name):
        raise Refused(f"{name} {size} is {size_bytes:,} bytes; the least is {least}")
    return min(size_bytes, LARGEST)
