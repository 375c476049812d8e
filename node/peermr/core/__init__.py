"""The core: the loops that run once for each record or pair.

It is written twice. `compiled/` is in Cython. `plain/` is its twin in Python: short and obvious,
and with the same results to the byte, so that one cluster may mix the two. The twin is the tests'
oracle, and what a machine with no C compiler gets. `PEERMR_CORE=plain` chooses it anywhere.

The choice is made here. The modules beside this one either hand out the chosen half's names
(`sorting`, `text`), or hold the rules and the rare cases that both halves share.

A pair passes through these modules of either half. It is encoded once, and those bytes are its copy
in memory, its form on disk and its weight.

    text_reading   cuts lines and CSV rows
    intake         calls the mapper, and takes each pair as it is yielded
    keys, values   encode it; each byte layout heads the twin that writes it
    buffer         groups by key, and adds up ints if the combiner is a plain sum
    run, entries   combine, partition, sort and cut into chunks
    merger         merges runs, and decodes a value when the reducer asks for it
    text_writing   writes lines; the compiled merge can do that without decoding the pairs

For datasets, `items` calls a function for each item. `column_keys`, `column_totals` and `gathering`
work on a table's `cells`.
"""

import os
from importlib.util import find_spec

_FORCED_PLAIN = os.environ.get("PEERMR_CORE") == "plain"
# setup.py builds all of the modules or none, so one speaks for all.
COMPILED = not _FORCED_PLAIN and find_spec("peermr.core.compiled.memory") is not None


def describe() -> str:
    """Which core this process uses, and why if it is the slow one."""
    if COMPILED:
        return "compiled core"
    if _FORCED_PLAIN:
        return "plain Python core, several times slower, since PEERMR_CORE=plain is set"
    return (
        "plain Python core, several times slower; for the compiled one, install a C compiler "
        "and Python's headers, then install peermr again with pip's --no-cache-dir"
    )
