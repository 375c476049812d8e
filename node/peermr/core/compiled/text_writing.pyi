from typing import Any

from peermr.core.plain.text_writing import OddCell, Shape

def text_lines(keys: list[Any], values: list[Any]) -> bytes | None: ...
def jsonl_lines(keys: list[Any], values: list[Any], keyless: bool) -> bytes | None: ...
def csv_lines(
    keys: list[Any],
    values: list[Any],
    key_shape: Shape,
    value_shape: Shape,
    odd_cell: OddCell | None = None,
) -> bytes | None: ...
