"""See storage/temporary.py."""

from peermr.storage.temporary import TemporaryPlace

__all__ = ["TemporaryPlace"]
