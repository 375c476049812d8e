"""Mapping several blocks into memory as one buffer, so that all processes read the same pages."""

import ctypes
import mmap
import os
from collections.abc import Iterable
from pathlib import Path

from peermr_protocol.records.spec import BLOCK_BYTES

_MAP_FIXED = 0x10  # on Linux and macOS. Python's mmap cannot place a file at a given address

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
_mmap.restype = ctypes.c_void_p


def map_blocks(paths: Iterable[Path], size: int, *, writable: bool) -> memoryview:
    """The files as one buffer. A page that is written to is copied, so they never change.

    It holds no descriptor, outlasts the files' deletion, and goes with its last view.
    """
    room = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    address = ctypes.addressof(ctypes.c_char.from_buffer(room))
    access = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
    for start, path in zip(range(0, size, BLOCK_BYTES), paths, strict=True):
        place, length = address + start, min(BLOCK_BYTES, size - start)
        with open(path, "rb", buffering=0) as file:
            if (
                _mmap(place, length, access, mmap.MAP_PRIVATE | _MAP_FIXED, file.fileno(), 0)
                != place
            ):
                raise OSError(number := ctypes.get_errno(), os.strerror(number), str(path))
    return memoryview(room) if writable else memoryview(room).toreadonly()
