"""How much memory the core and its tests hold, while tracemalloc is on."""

import gc
import sys
import tracemalloc


def held_bytes():
    """Other threads, such as those of an earlier test's connection, are left out."""
    gc.collect()
    sys._clear_type_cache()  # it keeps the names that unpickling looks up
    snapshot = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/core/*")])
    return sum(trace.size for trace in snapshot.traces)
