"""Keeps an idle node small. Left alone, glibc holds on to a shuffle's buffers: tens of MB."""

import ctypes
import platform

_M_ARENA_MAX = -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_one_heap() -> None:
    """Only the main heap can be trimmed whole. Call this before any thread starts."""
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def release_free_memory() -> None:
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
