"""The core's two halves under the same names, and data of every kind for them."""

import dataclasses
import enum
import importlib
import math
from collections import Counter, namedtuple
from datetime import UTC, timedelta, timezone
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import strategies as st


def load(half):
    names = {}
    for module in ("buffer", "intake", "keys", "merger", "values"):
        names |= vars(importlib.import_module(f"peermr.core.{half}.{module}"))
    return SimpleNamespace(**names)


pytest.importorskip("peermr.core.compiled.memory", reason="the core is not compiled")
PLAIN, COMPILED = load("plain"), load("compiled")
each_half = pytest.mark.parametrize("core", [PLAIN, COMPILED], ids=["plain", "compiled"])

Point = namedtuple("Point", "x y")
Land = enum.StrEnum("Land", "US DE")
Level = enum.IntEnum("Level", "LOW HIGH")


@dataclasses.dataclass(frozen=True)
class Box:
    content: object


EDGES = [None, 0, 1, True, 1.0, -0.0, Decimal(1), "", "us", "\ud800", "a\0", b"\0\xff", math.nan]
EDGES += [Land.US, Level.LOW, Point(1, "us"), 0.1, Decimal("0.1"), Decimal("1e-999"), 2**53 + 1]
EDGES += [sign * n for sign in (1, -1) for n in (255, 256, 2**56, 2**63 - 1, 2**63, 2.0**63)]
EDGES += [sign * n for sign in (1, -1) for n in (10**600 - 1, 10**600, Decimal("1e600"), math.inf)]
NUMPYS = [np.float64(0.5), np.float64(2), np.float32(0.1), np.int8(-1), np.uint64(2**64 - 1)]
NUMPYS += [np.True_, np.str_("us"), np.float16("nan"), np.datetime64("2020-02-29")]

scalars = st.one_of(
    st.sampled_from(EDGES),
    st.sampled_from(NUMPYS),
    st.integers(),
    st.floats(),
    st.decimals().filter(lambda number: not number.is_snan()),
    st.text("a\0é", max_size=3) | st.text(max_size=20),
    st.binary(max_size=2),
    st.dates(),
    st.datetimes(timezones=st.sampled_from([None, UTC, timezone(timedelta(hours=2))])),
)
keys = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.tuples(inner, inner), max_leaves=3
)
values = st.recursive(
    scalars
    | st.timedeltas()
    | st.sampled_from([Counter("aab"), np.eye(2), Box, len])
    | st.sampled_from([timedelta(1), 1j, bytearray(b"a"), {1, 9}, frozenset([(2,)])]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.builds(Box, inner)
        | st.builds(Point, inner, st.none())
        | st.dictionaries(st.text(max_size=2) | st.integers(0, 3), inner, max_size=3)
    ),
    max_leaves=5,
)


def spill(core, pairs, *, sort_values=False, sums=False, combiner=None, limit=1 << 30, to=None):
    """Each run's chunks, with their reducers. `to` has the arguments of `partition`."""
    runs = []

    def write(run):
        if combiner:
            run.combine(combiner)
        run.partition(*to or (1, None, None))
        runs.append(list(run.chunks()))

    buffer = core.SortBuffer(sort_values, sums, limit, write)
    buffer.feed(pairs)
    write(buffer.take())
    return runs


def merger(core, runs, sort_values=False):
    return core.Merger([[chunk for _, chunk in run] for run in runs], sort_values)


def reduce(core, runs, reducer, sort_values=False):
    pairs = []
    output = core.PairBatcher(lambda *batch: pairs.extend(zip(*batch, strict=True)), False)
    merger(core, runs, sort_values).reduce(reducer, output, False)
    output.flush()
    return pairs
