# The twin's signatures hold here too.
from peermr.core.plain.column_keys import CodeTable as CodeTable
from peermr.core.plain.column_keys import KeyTable as KeyTable
from peermr.core.plain.column_keys import encode_rows as encode_rows
from peermr.core.plain.column_keys import hash_partitions as hash_partitions
from peermr.core.plain.column_keys import number_runs as number_runs
from peermr.core.plain.column_keys import range_partitions as range_partitions
from peermr.core.plain.column_keys import sorted_rows as sorted_rows
