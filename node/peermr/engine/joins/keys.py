"""What items are joined on."""

from peermr.engine.sort import plain_key
from peermr.engine.tables.keys import ColumnKey

join_key = plain_key
JoinKey = ColumnKey

OWN_KEY = ColumnKey((0,), False)  # type: ignore[arg-type]
"""For a join on functions, whose rows are `(key, item)`."""
