"""The inputs of `cluster.read` and `cluster.dataset`."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from peermr.client.inputs import AnyInput, flatten
from peermr.client.options import Input
from peermr.client.values.spooling import as_items


def inputs_of_read(
    inputs: Iterable[AnyInput],
    format: str | None,
    where: Callable[[dict[str, Any]], object] | None,
    types: Mapping[str, Callable[[str], Any]] | None,
    options: Mapping[str, Any],
) -> tuple[Input, ...]:
    settings = {"format": format, **options} if format else options
    return tuple(dataclasses.replace(each, **settings) for each in flatten(inputs))


def inputs_of_values(values: Iterable[Any]) -> tuple[Input, ...]:
    return (Input(as_items(values)),)
