"""The loops over a table's columns, from the half that is in use. `plain/` says what each does."""

from peermr.core import COMPILED

if COMPILED:
    from peermr.core.compiled import column_keys, column_totals, gathering
else:
    from peermr.core.plain import column_keys, column_totals, gathering  # type: ignore[no-redef]

CodeTable = column_keys.CodeTable
KeyTable = column_keys.KeyTable
encode_rows = column_keys.encode_rows
hash_partitions = column_keys.hash_partitions
number_runs = column_keys.number_runs
range_partitions = column_keys.range_partitions
sorted_rows = column_keys.sorted_rows
Accumulator = column_totals.Accumulator
rows_by_partition = gathering.rows_by_partition
take_cells = gathering.take_cells
take_texts = gathering.take_texts
