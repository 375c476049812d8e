# The twin's signatures hold here too.
from peermr.core.plain.merger import Merger as Merger
