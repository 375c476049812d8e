"""What to write instead, for those who type what another tool, such as PySpark, would take."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

_GROUP_BY_KEY = "group_by(lambda pair: pair[0])"
_TOTAL = 'aggregate(total=("cents", "sum"))'
_AGGREGATES = "agg aggregate sum min max mean avg"

# Other tools' names, in lower case and without underscores, and what takes their place.
OF_A_DATASET = {
    "groupby": "group_by(key)",
    "groupbykey": f"{_GROUP_BY_KEY}.map_groups(f)",
    "reducebykey foldbykey aggregatebykey combinebykey foldby": (
        f"{_GROUP_BY_KEY}.reduce(lambda a, b: (a[0], a[1] + b[1])).map(lambda kept: kept[1]), "
        "since reduce gets whole items and gives (key, item)"
    ),
    "countbyvalue countbykey frequencies valuecounts": "group_by(key).count()",
    _AGGREGATES: f"group_by(key).{_TOTAL}, with [] as the key for all rows",
    "fold treereduce treeaggregate": "reduce(f)",
    "flatmap flatmapvalues flatten explode": "flat_map(f)",
    "mapvalues keyby keys values pluck starmap apply": "map(f)",
    "withcolumn withcolumns assign addcolumn fillna astype selectexpr": (
        'map(lambda row: {**row, "name": ...}), or map_batches(f, batch_format="pandas")'
    ),
    "mapbatches mappartitions mapinpandas mapinarrow": "map_batches(f, batch_format=...)",
    "foreach foreachpartition": "map(f).run()",
    "where query dropna remove": "filter(lambda row: ...)",
    "sample randomsample": "filter(f), or shuffle(seed).limit(n)",
    "selectcolumns": "select(*columns)",
    "dropcolumns": "drop(*columns)",
    "withcolumnrenamed withcolumnsrenamed renamecolumns": 'rename(old="new")',
    "orderby sortby sortbykey sortvalues": "sort(key, descending=False)",
    "topk nlargest takeordered": "top(n, key), or sort(key).take(n)",
    "dropduplicates unique": "distinct(key)",
    "merge leftouterjoin rightouterjoin fullouterjoin": "join(other, on=..., how=...)",
    "subtract subtractbykey intersection": 'join(other, on=..., how="anti"), or how="semi"',
    "cogroup": 'map_groups on each side, and then join(other, on=..., how="outer")',
    "unionall unionbyname concat": "union(other)",
    "coalesce": "repartition(n)",
    "randomshuffle": "shuffle(seed)",
    "size shape": "count()",
    "compute takeall collectasmap": "collect(), or to_pandas()",
    "topandas": "to_pandas()",
    "toarrow": "to_arrow()",
    "iterrows tolocaliterator": "a for loop over the dataset",
    "persist materialize checkpoint": "kept = dataset.cache()",
    "first head takebatch": "take(n)",
    "columns schema dtypes printschema": "show(), or limit(100).to_arrow().schema",
    "saveastextfile totextfiles toparquet tocsv tojson writeparquet writecsv writejson": (
        'write("out.parquet"), whose name chooses the format'
    ),
    "rdd todf todataframe tobag": "the dataset itself, whose rows are dicts",
}
OF_GROUPS = {
    _AGGREGATES: _TOTAL,
    "size": "count()",
    "mapgroups mapvalues": "map_groups(f)",
    "pivot": "map_groups(f), and yield one row for each group",
    "mapbatches apply applyinpandas transform std median nunique": (
        'map_batches(f, batch_format="pandas"), where f gets many whole groups at once'
    ),
}
_OF_A_POOL = {
    "starmap starmapasync": "cluster.imap(lambda arguments: f(*arguments), items)",
    "apply applyasync": "executor.submit(f, *arguments), which gives a Future",
    "mapasync": "executor.map(f, items)",
    "gather": "[future.result() for future in futures]",
    "broadcast scatter": "cluster.share(value), and its .value in the function",
}
OF_AN_EXECUTOR = _OF_A_POOL | {
    "imap": "map(f, items, buffersize=n), or cluster.imap(f, items)",
    "imapunordered": "cluster.imap_unordered(f, items)",
    "close join": "shutdown()",
    "terminate": "kill_workers()",
}
OF_A_CLUSTER = _OF_A_POOL | {
    "textfile readtext readcsv readjson readparquet": "read(path)",
    "wholetextfiles binaryfiles": 'read(path, format="files"), or format="binary"',
    "parallelize createdataframe fromsequence fromitems frompandas": "dataset(values)",
    "accumulator": "peermr.count(name) in a function, and the counters of run()",
    "submit": "executor().submit(f, ...)",
    "compute get": "Dask's compute(scheduler=cluster.executor())",
    "stop shutdown join terminate": "close()",
}


def no_attribute(
    owner: object, name: str, habits: Mapping[str, str], otherwise: str = ""
) -> AttributeError:
    """The error for a `__getattr__` to raise."""
    plain = "" if name.startswith("_") else name.lower().replace("_", "")
    instead = next((ours for theirs, ours in habits.items() if plain in theirs.split()), otherwise)
    advice = f"; use {instead}" if instead else ""
    return AttributeError(f"{type(owner).__name__!r} object has no attribute {name!r}{advice}")


def called_as(example: str) -> Callable[[F], F]:
    """For a method: an error about a missing or unknown argument ends with this example."""

    def decorate(method: F) -> F:
        @functools.wraps(method)
        def call(*arguments: Any, **keywords: Any) -> Any:
            try:
                return method(*arguments, **keywords)
            except TypeError as error:
                if found := re.fullmatch(r"[\w.]+(\(\) .*(argument|keyword).*)", str(error)):
                    error.args = (f"{method.__name__}{found[1]}. For example: {example}",)
                raise

        return cast(F, call)

    return decorate
