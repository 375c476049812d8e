# The twin's signatures hold here too.
from peermr.core.plain.column_totals import Accumulator as Accumulator
