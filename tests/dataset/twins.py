"""Each operation of a dataset beside the same in plain Python, for chains that a seed picks.

Every operation leaves rows of the same columns, so any may follow any. Floats are quarters, whose
sums are exact in every order.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import count
from operator import itemgetter
from random import Random
from zoneinfo import ZoneInfo

import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import peermr

SCHEMA = pa.schema(
    {
        "id": pa.int64(),
        "k": pa.int64(),
        "s": pa.string(),
        "x": pa.float64(),
        "t": pa.timestamp("us", "Europe/Oslo"),
    }
)
COLUMNS = SCHEMA.names
BLANK = dict.fromkeys(COLUMNS)
NOON = datetime(2026, 3, 28, 12, tzinfo=ZoneInfo("Europe/Oslo"))  # the clocks change that night
CELLS = {
    "k": [None, -1, 0, 1, 2, 3, 2**53 + 1, 2**53 + 2],
    "s": [None, "", "a", "a/b", "B", "é", "7"],
    "x": [None, math.nan, -1.5, 0.0, 0.25, 2.0],
    "t": [None, *(NOON + timedelta(days=n) for n in range(3))],
}
KEYS = ["k", "s", "t", ["k", "s"], ["t", "k"]]
_MOST_ROWS = 400
_file_numbers = count()


@dataclass(frozen=True)
class Twins:
    cluster: peermr.Cluster
    dataset: peermr.Dataset
    rows: list
    is_ordered: bool = True  # False: the dataset may have the rows in any order

    def then(self, dataset, rows, *, keeps_order=True):
        is_ordered = self.is_ordered and keeps_order
        return replace(self, dataset=dataset, rows=list(rows), is_ordered=is_ordered)

    def in_order(self):
        """For an operation whose result depends on the order."""
        if self.is_ordered:
            return self
        rows = sorted(self.rows, key=sort_key(COLUMNS))
        return Twins(self.cluster, self.dataset.sort(COLUMNS), rows)


def listed(key):
    return [key] if isinstance(key, str) else key


def sort_key(key, descending=False):
    """NaN is the largest float, and nulls come last in both directions."""

    def of_cell(cell):
        return (
            (cell is None) != descending,
            cell != cell,
            0 if cell != cell or cell is None else cell,
        )

    return lambda row: [of_cell(row[column]) for column in listed(key)]


def groups_of(rows, key):
    groups = defaultdict(list)
    for row in rows:
        groups[itemgetter(*listed(key))(row)].append(row)
    return groups.items()


def some_key(random):
    """A key, and how to give it: as columns or as a function."""
    key = random.choice(KEYS)
    return key, key if random.random() < 0.7 else itemgetter(*listed(key))


def with_key(key, value, **cells):
    values = [value] if isinstance(key, str) else value
    return BLANK | {"id": 0} | dict(zip(listed(key), values, strict=True)) | cells


def source(cluster, random: Random):
    rows = [
        {"id": number} | {name: random.choice(cells) for name, cells in CELLS.items()}
        for number in range(random.choice([1, 7, 40, 40, 90]))
    ]
    table, kind = pa.Table.from_pylist(rows, SCHEMA), random.choice(["rows", "table", "files"])
    if kind != "files":
        return Twins(cluster, cluster.dataset(rows if kind == "rows" else table), rows)
    paths = [f"{next(_file_numbers)}.parquet" for _ in range(3)]
    for number, path in enumerate(paths):
        pq.write_table(table.slice(30 * number, 30), path, row_group_size=8)
    return Twins(cluster, cluster.read(*paths), rows)


def mapping(twins, random):
    def shift(row):
        return row | {"id": row["id"] % 11}

    async def shift_later(row):
        return shift(row)

    function = random.choice([shift, shift_later])
    return twins.then(twins.dataset.map(function), map(shift, twins.rows))


def flat_mapping(twins, random):
    def copies(row):
        return [row | {"id": row["id"] + n} for n in range(row["id"] % 3)]

    return twins.then(twins.dataset.flat_map(copies), (c for r in twins.rows for c in copies(r)))


def filtering(twins, random):
    divisor = random.choice([1, 2, 5, 5, 5])
    kept = (row for row in twins.rows if row["id"] % divisor)
    return twins.then(twins.dataset.filter(lambda row: row["id"] % divisor), kept)


def batching(twins, random):
    functions = {
        "list": lambda rows: [row for row in rows if row["id"] > 2],
        "arrow": lambda table: table.filter(pc.field("id") > 2),
        "polars": lambda frame: frame.filter(pl.col("id") > 2),
        "pandas": lambda frame: frame[frame["id"] > 2],
        "numpy": lambda arrays: {name: each[arrays["id"] > 2] for name, each in arrays.items()},
    }
    form, size = random.choice(list(functions)), random.choice([None, 1, 16])
    dataset, rows = twins.dataset, [row for row in twins.rows if row["id"] > 2]
    if form in ("list", "arrow", "polars"):
        return twins.then(
            dataset.map_batches(functions[form], batch_size=size, batch_format=form), rows
        )
    # These two cannot tell NaN from null.
    dataset = dataset.select("id", "k", "s")
    dataset = dataset.map_batches(functions[form], batch_size=size, batch_format=form)
    return twins.then(dataset.map(BLANK.__or__), (row | {"x": None, "t": None} for row in rows))


def uniting(twins, random):
    other = random.choice([twins, source(twins.cluster, random), chain(twins.cluster, random, 1)])
    united = twins.dataset.union(other.dataset)
    return twins.then(united, twins.rows + other.rows, keeps_order=other.is_ordered)


def limiting(twins, random):
    twins, most = twins.in_order(), random.choice([1, 20, _MOST_ROWS])
    return twins.then(twins.dataset.limit(most), twins.rows[:most])


def counting(twins, random):
    key, given = some_key(random)
    counted = twins.dataset.group_by(given).count().map(lambda p: with_key(key, p[0], id=p[1]))
    rows = (with_key(key, value, id=len(rows)) for value, rows in groups_of(twins.rows, key))
    return twins.then(counted, rows, keeps_order=False)


def reducing(twins, random):
    twins, (key, given) = twins.in_order(), some_key(random)
    reduced = twins.dataset.group_by(given).reduce(lambda a, b: a | {"x": b["x"]})
    rows = (rows[0] | {"x": rows[-1]["x"]} for _, rows in groups_of(twins.rows, key))
    return twins.then(reduced.map(itemgetter(1)), rows, keeps_order=False)


def aggregating(twins, random):
    kind = random.choice(["sum", "min", "max", "mean"])
    totals = {"id": ("x", "count"), "k": ("k", "max"), "x": ("x", kind), "t": ("t", "min")}
    functions = {
        "count": len,
        "sum": sum,
        "mean": lambda cells: sum(cells) / len(cells),
        "min": lambda cells: min(cells, key=lambda cell: (cell != cell, cell)),
        "max": lambda cells: max(cells, key=lambda cell: (cell != cell, cell)),
    }

    def total(rows, column, kind):
        cells = [row[column] for row in rows if row[column] is not None]
        return functions[kind](cells) if cells or kind == "count" else None

    rows = (
        with_key("s", value, **{name: total(rows, *how) for name, how in totals.items()})
        for value, rows in groups_of(twins.rows, "s")
    )
    aggregated = twins.dataset.group_by("s").aggregate(**totals).select(*COLUMNS)
    return twins.then(aggregated, rows, keeps_order=False)


def mapping_groups(twins, random):
    def numbered(key, rows):
        return (row | {"id": number} for number, row in enumerate(rows))

    twins, (key, given) = twins.in_order(), some_key(random)
    order_by = random.choice([None, "x", "t", ["s", "k"]])
    rows = sorted(twins.rows, key=sort_key(order_by or []))
    rows = (row for value, rows in groups_of(rows, key) for row in numbered(value, rows))
    grouped = twins.dataset.group_by(given, order_by=order_by)
    return twins.then(grouped.map_groups(numbered), rows, keeps_order=False)


def batching_groups(twins, random):
    key = random.choice(KEYS)
    sized = twins.dataset.group_by(key).map_batches(
        lambda frame: frame.with_columns(id=pl.len().over(key).cast(pl.Int64)),
        batch_format="polars",
    )
    rows = (row | {"id": len(rows)} for _, rows in groups_of(twins.rows, key) for row in rows)
    return twins.then(sized, rows, keeps_order=False)


def joining(twins, random):
    other = random.choice([twins, source(twins.cluster, random), chain(twins.cluster, random, 1)])
    if random.random() < 0.15:
        other = other.then(other.dataset.flat_map(lambda row: ()), [])
        twins, other = random.sample([twins, other], 2)
    how = random.choice(["inner", "left", "outer", "semi", "anti"])
    key, given = some_key(random)
    broadcast = how != "outer" and random.random() < 0.3
    on = key if given is key else (key_or_none(key), key_or_none(key))
    matches = dict(groups_of(other.rows, key))
    pairs, of_row = [], key_or_none(key)
    for row in twins.rows:
        found = matches.get(of_row(row), []) if of_row(row) is not None else []
        if how in ("semi", "anti"):
            pairs += [(row, row)] * (bool(found) == (how == "semi"))
        else:
            pairs += [(row, match) for match in found or [None] * (how != "inner")]
    if how == "outer":
        matched = set(map(of_row, twins.rows)) - {None}
        pairs += [(None, row) for row in other.rows if of_row(row) not in matched]

    def merged(pair):
        left, right = pair
        kept = left or with_key(key, itemgetter(*listed(key))(right), id=None)
        return kept | {"id": (kept["id"] or 0), "x": (right or BLANK)["x"]}

    left, right = (
        side.dataset if side.rows else side.dataset.select(*COLUMNS) for side in (twins, other)
    )
    joined = left.join(right, on=on, how=how, broadcast=broadcast)
    if how in ("semi", "anti"):
        pass
    elif on is not key:
        joined = joined.map(merged)
    elif how == "inner":
        joined = joined.drop("x").rename(x_right="x").select(*COLUMNS)
    else:
        joined = joined.map(
            lambda row: (
                {name: row[name] for name in COLUMNS} | {"id": row["id"] or 0, "x": row["x_right"]}
            )
        )
    if len(pairs) > _MOST_ROWS:
        return twins
    return twins.then(joined, map(merged, pairs), keeps_order=broadcast and other.is_ordered)


def key_or_none(key):
    """On columns, a key with any null in it matches nothing."""
    of_row = itemgetter(*listed(key))
    return lambda row: None if any(row[name] is None for name in listed(key)) else of_row(row)


def keeping_distinct(twins, random):
    twins, (key, given) = twins.in_order(), some_key(random)
    if random.random() < 0.3:
        rows = {canonical(row): row for row in twins.rows}.values()
        return twins.then(twins.dataset.distinct(), rows, keeps_order=False)
    rows = (rows[0] for _, rows in groups_of(twins.rows, key))
    return twins.then(twins.dataset.distinct(given), rows, keeps_order=False)


def sorting(twins, random):
    twins, key = twins.in_order(), random.choice([*KEYS, "x", "id"])
    descending = random.random() < 0.5
    rows = sorted(twins.rows, key=sort_key(key, descending), reverse=descending)
    given = itemgetter("id") if key == "id" else key
    return twins.then(twins.dataset.sort(given, descending=descending), rows)


def dealing(twins, random):
    dealt = random.choice([twins.dataset.shuffle, twins.dataset.repartition])(random.randint(1, 5))
    return twins.then(dealt, twins.rows, keeps_order=False)


def storing(twins, random):
    if not twins.rows or random.random() < 0.4:
        return twins.then(twins.dataset.cache(), twins.rows)
    path, by = f"{next(_file_numbers)}.parquet", random.choice([None, "s", "k"])
    twins.dataset.write(path, partition_by=by)
    return twins.then(twins.cluster.read(path).select(*COLUMNS), twins.rows, keeps_order=not by)


OPERATIONS = [
    *(mapping, flat_mapping, filtering, batching, batching, uniting, limiting, counting, reducing),
    *(aggregating, mapping_groups, batching_groups, joining, joining, joining, keeping_distinct),
    *(sorting, sorting, dealing, storing),
]


def chain(cluster, random, length):
    twins = source(cluster, random)
    for operation in random.choices(OPERATIONS, k=length):
        twins = operation(twins, random)
    return twins


def canonical(row):
    """Equal for equal rows, NaN included, and not for another type, zone or order of columns."""
    return repr(row)
