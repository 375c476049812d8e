# The twin's signatures hold here too.
from peermr.core.plain.run import UnsortedRun as UnsortedRun
