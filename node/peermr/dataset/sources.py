"""The nodes that a dataset's graph begins with."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from peermr.client.inputs import AnyInput
from peermr.dataset.graph import DatasetNode, called_here
from peermr.dataset.reading import inputs_of_read, inputs_of_values
from peermr.job.operations.steps import ReadSource


def node_of_read(
    inputs: Iterable[AnyInput],
    format: str | None,
    where: Callable[[dict[str, Any]], object] | None,
    types: Mapping[str, Callable[[str], Any]] | None,
    options: Mapping[str, Any],
) -> DatasetNode:
    files = inputs_of_read(inputs, format, where, types, options)
    source = ReadSource(origin=called_here("read"), types=dict(types) if types else None)
    return DatasetNode(source, files=files)


def node_of_values(values: Iterable[Any]) -> DatasetNode:
    return DatasetNode(ReadSource(origin=called_here("dataset")), files=inputs_of_values(values))
