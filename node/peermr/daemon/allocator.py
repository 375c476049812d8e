"""Tells glibc when to give memory back: an idle node should, and a busy worker should not."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_one_heap() -> None:
    """Have all threads use the main heap, which can be trimmed. Call this before any starts."""
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def keep_free_memory() -> None:
    """Keep freed pages, or each short task would ask the kernel for them anew."""
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 32 << 20)


def release_free_memory() -> None:
    """Give freed pages back. Otherwise glibc holds on to tens of MB after a shuffle."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
