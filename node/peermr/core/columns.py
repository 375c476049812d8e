"""The loops over a table's key columns, from the half that is in use: see `plain/columns.py`."""

from peermr.core import COMPILED

if COMPILED:
    from peermr.core.compiled import columns
else:
    from peermr.core.plain import columns  # type: ignore[no-redef]

Accumulator = columns.Accumulator
CodeTable = columns.CodeTable
KeyTable = columns.KeyTable
encode_rows = columns.encode_rows
hash_partitions = columns.hash_partitions
range_partitions = columns.range_partitions
rows_by_partition = columns.rows_by_partition
sorted_rows = columns.sorted_rows
number_runs = columns.number_runs
take_cells = columns.take_cells
take_texts = columns.take_texts
