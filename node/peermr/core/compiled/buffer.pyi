# The twin's signatures hold here too.
from peermr.core.plain.buffer import SortBuffer as SortBuffer
