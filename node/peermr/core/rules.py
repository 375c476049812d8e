"""The limits that both halves of the core keep to, and the errors that both raise.

Weights and sizes come from content alone, never from the process's memory. They decide when a
buffer spills, so what a combiner sees, so how floats round: all of which must be the same in every
attempt of a task, with either half.
"""

from peermr.errors import InputError

# A batch for a writer ends at either of these.
BATCH_PAIRS = 2048
BATCH_BYTES = 1 << 20
# A merge holds one chunk of each run. A chunk ends with the entry that takes it past this size.
CHUNK_BYTES = 64 << 10

MAX_KEY_DEPTH = 200
MAX_KEY_ITEMS = 1_000_000  # at all depths, and a part that is held twice counts twice
MAX_KEY_BYTES = 1 << 30
# A deeper or larger value may hold itself, or one part many times, and so is pickled.
MAX_TREE_DEPTH = 32
MAX_TREE_BYTES = 1 << 20
MAX_SIMPLE_DEPTH = 8  # a deeper value is copied by way of its bytes
PICKLE_PROTOCOL = 5  # which every Python since 3.8 reads

# What the compiled buffer needs beside the encoded bytes, at its peak during a spill.
GROUP_WEIGHT = 104
VALUE_WEIGHT = 8
VALUE_COPIES = 2
# Values that only Python can order are decoded for that, and objects are larger than their bytes.
DECODED_COPIES = 12


class CorruptData(Exception):
    """Stored bytes are cut short, or are not the ones that were written."""


def key_too_long() -> InputError:
    return InputError(f"a key, with what SORT_VALUES sorts by, may take {MAX_KEY_BYTES >> 30} GiB")


def in_use(what: str) -> RuntimeError:
    return RuntimeError(f"{what} are in use already, by another thread or by the calling code")


def out_of_order() -> RuntimeError:
    return RuntimeError("a run is combined, partitioned and cut in that order, one step at a time")


def cannot_absorb() -> RuntimeError:
    return RuntimeError("only grouped pairs can be absorbed, by a buffer that adds none up")


def changed_size(container: object) -> RuntimeError:
    return RuntimeError(f"a {type(container).__name__} changed size while it was being copied")


def values_kept() -> InputError:
    return InputError(
        "a key's values were read after its call had ended; to keep them, make a list of them"
    )
