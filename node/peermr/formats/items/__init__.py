"""The temporary file behind `peermr.items`: Python values, numbered from 0.

    u8  version, u64 the offset of the index, and their CRC
    chunks, each a pickle of a `range`, of a list with a pickle for each item, or of `TableRows`
    the index: a chunk of the number of items, and each chunk's first number and offset
    zeros, if the file would otherwise be too small to stand for the work in it

Splits are ranges of bytes, but one item is about as much work as another, whatever its size. So
item i counts as beginning at byte `i * size // count`, wherever it really lies.
"""

import struct
from typing import Any, NamedTuple

VERSION = 2
START = struct.Struct("<BQ")


class TableRows(NamedTuple):
    """Items that are the rows of a table."""

    batch: Any  # a pyarrow.RecordBatch, or in the file its bytes
    # The dtype of each column whose cells are pandas' own times. To unpickle one imports pandas.
    pandas_times: dict[str, bytes]
