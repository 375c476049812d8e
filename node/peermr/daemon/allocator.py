"""Tells glibc when to give memory back: an idle node should, and a busy worker should not."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_one_heap() -> None:
    """Only the main heap can be trimmed whole. Call this before any thread starts."""
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def keep_free_memory() -> None:
    """Otherwise each short task asks the kernel anew for the pages that the last one gave back."""
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 32 << 20)


def release_free_memory() -> None:
    """Left alone, glibc holds on to a shuffle's buffers: tens of MB."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
