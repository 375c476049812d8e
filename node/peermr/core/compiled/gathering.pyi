# The twin's signatures hold here too.
from peermr.core.plain.gathering import rows_by_partition as rows_by_partition
from peermr.core.plain.gathering import take_cells as take_cells
from peermr.core.plain.gathering import take_texts as take_texts
