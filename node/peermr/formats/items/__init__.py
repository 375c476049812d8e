"""The temporary file behind `peermr.items`: Python values, numbered from 0.

    u8  version, u64 the offset of the index, and their CRC
    chunks, each a `range` or a list of pickles, one for each item
    the index: a chunk of the number of items, and each chunk's first number and offset
    zeros, if the file would otherwise be too small to stand for the work in it

Splits are ranges of bytes, but one item is about as much work as another, whatever its size. So
item i counts as beginning at byte `i * size // count`, wherever it really lies.
"""

import struct

VERSION = 1
START = struct.Struct("<BQ")
