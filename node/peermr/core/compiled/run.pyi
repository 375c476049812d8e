# The twin's signatures hold here too.
from peermr.core.plain.run import Run as Run
