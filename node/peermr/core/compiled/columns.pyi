# The twin's signatures hold here too.
from peermr.core.plain.columns import Accumulator as Accumulator
from peermr.core.plain.columns import CodeTable as CodeTable
from peermr.core.plain.columns import KeyTable as KeyTable
from peermr.core.plain.columns import encode_rows as encode_rows
from peermr.core.plain.columns import hash_partitions as hash_partitions
from peermr.core.plain.columns import number_runs as number_runs
from peermr.core.plain.columns import range_partitions as range_partitions
from peermr.core.plain.columns import rows_by_partition as rows_by_partition
from peermr.core.plain.columns import sorted_rows as sorted_rows
from peermr.core.plain.columns import take_cells as take_cells
from peermr.core.plain.columns import take_texts as take_texts
