"""The nodes that a dataset's graph begins with: those of `cluster.read` and `cluster.dataset`."""

from collections.abc import Iterable, Mapping
from typing import Any

from peermr.client.in_memory.spooling import as_items
from peermr.client.inputs import AnyInput, ReadInput, gather_inputs
from peermr.client.options import READING_OPTIONS, check_options
from peermr.client.table_folders import Where
from peermr.dataset.arguments import checked_function
from peermr.dataset.graph import DatasetNode, called_here
from peermr.errors import Refused
from peermr.formats import registry
from peermr.formats.interface import CellTypes
from peermr.job.operations.steps import ReadSource
from peermr.showing import show


def node_of_read(
    inputs: Iterable[AnyInput],
    format: str | None,
    where: Where | None,
    types: CellTypes | None,
    options: Mapping[str, Any],
) -> DatasetNode:
    """The node of a `read`, which looks at no file yet. An `Input`'s own settings win."""
    settings = _checked_settings(format, options)
    if where is not None:
        checked_function("read's where", where, "part")
    cell_types = _checked_types(types)
    settings |= {"where": where, "typed": tuple(cell_types)}
    files = tuple(
        ReadInput(**settings | {name: own for name, own in vars(each).items() if own is not None})
        for each in gather_inputs(inputs, {})
    )
    if not files:
        raise Refused("read needs an input: a file, folder, glob or URL")
    source = ReadSource(origin=called_here("read"), types=cell_types or None)
    return DatasetNode(source, files=files)


def node_of_values(values: Iterable[Any]) -> DatasetNode:
    items = as_items(values)
    source = ReadSource(origin=called_here("dataset"), known_items=len(items))
    return DatasetNode(source, files=(ReadInput(items),))


def _checked_settings(format: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of an `Input`. Messages call the format `input_format`, so that works too."""
    for name in options.keys() - READING_OPTIONS:
        known = ", ".join(each for each in READING_OPTIONS if each != "input_format")
        raise TypeError(
            f"read() takes no keyword {name!r}; it takes format, where, types, {known}. "
            "A CSV file's first row is its header, and its cells are text unless `types` names "
            "their column. The options of a job go to the method that runs it, such as collect()"
        )
    check_options(options, "cluster")
    settings = dict(options)
    if format := settings.pop("input_format", None) or format:
        registry.input_format(format, chosen=True)
    return settings | {"format": format}


def _checked_types(types: Any) -> dict[str, Any]:
    if not isinstance(types, Mapping | None):
        raise Refused(f'`types` is a dict such as {{"cents": int}}, not {show(types)}')
    for name, kind in (types or {}).items():
        if not isinstance(name, str) or not callable(kind):
            raise Refused(
                '`types` gives a column\'s name a type or a function, as in {"cents": int}, '
                f"and not {show(name)}: {show(kind)}"
            )
        checked_function("read's types", kind, "cell")
    return dict(types or {})
