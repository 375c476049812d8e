"""Groups of tables, of rows and of plain Python are the same, at any memory."""

import math
import tempfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import reduce
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from peermr.client.local.sequential import ChildRun, run_here
from peermr.core.keys import plain_key, rank
from peermr.core.partitions import hash_key
from peermr.engine.groups.distinct import key_of_item
from peermr.formats.arrow.to_python import to_rows
from peermr_protocol.records.spec import JobSpec

REDUCERS = 2
NIGHT = datetime(2026, 10, 25, 0, 30, tzinfo=UTC)  # Berlin's clocks show 2:30 now and in an hour
INSTANTS = [NIGHT, NIGHT + timedelta(minutes=50), NIGHT + timedelta(hours=1)]
WORDS = ["", "a", "a\0", "é", "a long word"]
# Each file has one of a family's types. Floats are such that their sums are exact.
NUMBERS = [
    (pa.int64(), [1, -1, 2**63 - 1, -(2**63), 2**53 + 1]),
    (pa.int8(), [0, 1, 127]),
    (pa.uint64(), [1, 2**64 - 1]),
    (pa.bool_(), [True, False]),
    (pa.null(), [None]),
]
FLOATS = [
    (pa.float64(), [0.0, -0.0, 1.0, 0.5, math.nan, math.inf]),
    (pa.float32(), [1.0, -2.25, math.nan]),
    (pa.int32(), [0, 1]),
]
DECIMALS = [
    (pa.decimal128(5, 2), [Decimal("1.00"), Decimal("-0.25")]),
    (pa.decimal128(38, 2), [Decimal("9" * 30 + ".01"), Decimal("1.00"), Decimal(2**63) / 101 // 1]),
]
SUMMED = [NUMBERS, FLOATS, DECIMALS]
KEYS = [
    *SUMMED,
    [(kind, WORDS) for kind in (pa.string(), pa.string_view(), pa.dictionary("int32", "string"))],
    [(pa.binary(), [b"", b"\0", b"\xff"])],
    [(pa.date32(), [date.min, date(2024, 2, 29)])],
    [(pa.timestamp("ms", "Europe/Berlin"), INSTANTS), (pa.timestamp("us", "UTC"), INSTANTS)],
    [(pa.time64("us"), [time(1), time(2)])],
    [(pa.duration(unit), [timedelta(0), timedelta(-1)]) for unit in ("s", "us")],
    [(pa.list_(pa.int64()), [[], [1], [1, None]])],
]
ORDERED = KEYS[:-1]


@st.composite
def files(draw, values=SUMMED):
    families = {"k": draw(st.sampled_from(KEYS)), "j": [(pa.int8(), [0, 1])]}
    families["v"] = draw(st.sampled_from(values))
    tables, types = [], {}
    for number in range(draw(st.integers(1, 3))):
        count = draw(st.sampled_from([12, 12, 40, 1, 0]))
        if not types or draw(st.booleans()):
            types = {name: draw(st.sampled_from(family)) for name, family in families.items()}
        seeded = draw(st.randoms(use_true_random=True))
        columns = {
            name: pa.array(seeded.choices([None, *some], k=count), kind)
            for name, (kind, some) in types.items()
        }
        tables.append(pa.table({**columns, "n": pa.array(range(count), "int64")}))
        tables[-1] = tables[-1].append_column("file", pa.array([number] * count, "int64"))
    return tables


def shown(value):
    """It tells 1 from 1.0 and True, and one zone from another. NaN is like NaN."""
    if isinstance(value, dict):
        return [(name, shown(cell)) for name, cell in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(shown, value))
    return value.isoformat() if isinstance(value, datetime) else repr(value)


def groups_of(rows, key, order_by=None):
    """In the order of the partitions, and in each that of the keys."""
    found = {}
    if order_by:
        rows = sorted(rows, key=lambda row: (row[order_by] is None, rank(row[order_by])))
    for row in rows:
        own = row[key] if isinstance(key, str) else tuple(row[name] for name in key)
        found.setdefault(rank(own), (as_key(own), []))[1].append(row)
    return sorted(found.values(), key=lambda g: (hash_key(plain_key(g[0])) % REDUCERS, rank(g[0])))


def as_key(value):
    return tuple(map(as_key, value)) if isinstance(value, list | tuple) else value


@pytest.fixture(scope="module")
def check(cluster):
    """Compare a pipeline on tables, and on rows or a mix, with a function of the rows."""
    memory = [0]

    def with_memory(**fields):
        """Less than the option allows, so that a few rows spill."""
        return JobSpec(**fields | {"memory_bytes": memory[0]})

    def check(tables, data, pipeline, expected_of):
        memory[0] = data.draw(st.sampled_from([1 << 28, 1 << 28, 6000, 1]))
        with tempfile.TemporaryDirectory() as folder:
            paths = [str(Path(folder, f"{n}.parquet")) for n in range(len(tables))]
            for path, table in zip(paths, tables, strict=True):
                pyarrow.parquet.write_table(table, path, row_group_size=16)
            as_rows = data.draw(st.sampled_from(paths))
            sources = [cluster.read(path) for path in paths]
            mixed = [
                s.map(dict) if p == as_rows else s for p, s in zip(paths, sources, strict=True)
            ]
            all_rows = [each.map(dict) for each in sources]
            expected = expected_of([row for table in tables for row in to_rows(table)])
            for way in (sources, data.draw(st.sampled_from([mixed, all_rows]))):
                whole = reduce(lambda one, other: one.union(other), way)
                assert shown(
                    pipeline(whole).collect(maps=3, reducers=REDUCERS, sequential=True)
                ) == shown(expected)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("peermr.client.planning.JobSpec", with_memory)
        patch.setattr(ChildRun, "run", lambda self: run_here(self._plan))  # far quicker
        yield check


few = settings(max_examples=10, phases=[Phase.generate])  # to shrink would take many jobs
keys = st.sampled_from(["k", ["k"], ["j", "k"]])
keys_or_none = keys | st.just([])


def present(rows):
    return [row["v"] for row in rows if row["v"] is not None]


def exact_sum(cells):
    if not cells or not isinstance(cells[0], Decimal):
        return sum(cells) if cells else None
    return Decimal(f"{int(100 * sum(map(Fraction, cells)))}e-2")


def aggregated(rows, key, /, **totals):
    names = [key] if isinstance(key, str) else key
    return [
        dict(zip(names, [own] if isinstance(key, str) else own, strict=True))
        | {name: total(group) for name, total in totals.items()}
        for own, group in groups_of(rows, key)
    ]


@few
@given(files(), keys_or_none, st.data())
def test_sums_and_means(check, tables, key, data):
    def rounded(row):
        return {**row, "mean": None if row["mean"] is None else f"{row['mean']:.10g}"}

    def mean(rows):
        return float(exact_sum(cells)) / len(cells) if (cells := present(rows)) else None

    def expected(rows):
        totals = {"total": lambda rows: exact_sum(present(rows)), "mean": mean, "rows": len}
        return list(map(rounded, aggregated(rows, key, **totals)))

    columns = {"total": ("v", "sum"), "mean": ("v", "mean"), "rows": "count"}
    check(tables, data, lambda ds: ds.group_by(key).aggregate(**columns).map(rounded), expected)


@few
@given(files(ORDERED), keys_or_none, st.data())
def test_extremes_and_counts(check, tables, key, data):
    totals = {
        "least": lambda rows: min(present(rows), key=rank, default=None),
        "most": lambda rows: max(present(rows), key=rank, default=None),
        "known": lambda rows: len(present(rows)),
    }
    columns = {"least": ("v", "min"), "most": ("v", "max"), "known": ("v", "count")}
    check(
        tables,
        data,
        lambda ds: ds.group_by(key).aggregate(**columns),
        lambda rows: aggregated(rows, key, **totals),
    )


@few
@given(files(), keys, st.data())
def test_count(check, tables, key, data):
    def expected(rows):
        return [(own, len(group)) for own, group in groups_of(rows, key)]

    check(tables, data, lambda ds: ds.group_by(key).count(), expected)


@few
@given(files(ORDERED), keys, st.sampled_from([None, "v"]), st.data())
def test_map_groups(check, tables, key, order_by, data):
    check(
        tables,
        data,
        lambda ds: ds.group_by(key, order_by).map_groups(lambda own, rows: [(own, list(rows))]),
        lambda rows: groups_of(rows, key, order_by),
    )


@few
@given(files(), keys, st.sampled_from([None, "v"]), st.data())
def test_reduce(check, tables, key, order_by, data):
    def joined(one, other):
        return {"n": f"{one['n']} {other['n']}"}

    check(
        tables,
        data,
        lambda ds: ds.group_by(key, order_by).reduce(joined),
        lambda rows: [(own, reduce(joined, g)) for own, g in groups_of(rows, key, order_by)],
    )


@few
@given(files(ORDERED), keys, st.data())
def test_distinct_keys(check, tables, key, data):
    check(
        tables,
        data,
        lambda ds: ds.distinct(key),
        lambda rows: [group[0] for _, group in groups_of(rows, key)],
    )


@few
@given(files(ORDERED), st.data())
def test_distinct_rows(check, tables, data):
    def expected(rows):
        firsts = {}
        for row in rows:
            firsts.setdefault((rank(row["k"]), rank(row["v"])), {"v": row["v"], "k": row["k"]})
        keyed = [{"key": key_of_item(row), "row": row} for row in firsts.values()]
        return [each["row"] for _, group in groups_of(keyed, "key") for each in group]

    check(tables, data, lambda ds: ds.select("v", "k").distinct(), expected)
