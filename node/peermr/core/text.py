"""Lines and CSV rows, read and written a block at a time.

These functions do only the plain case, and decline the rest. Every rule about odd input, with its
message and its count, is in `formats/`. `plain/text_*.py` say what each function takes as plain.
"""

from peermr.core import COMPILED

if COMPILED:
    from peermr.core.compiled import text_reading, text_writing
else:
    from peermr.core.plain import text_reading, text_writing  # type: ignore[no-redef]

cut_lines = text_reading.cut_lines
plain_rows = text_reading.plain_rows
text_lines = text_writing.text_lines
jsonl_lines = text_writing.jsonl_lines
csv_lines = text_writing.csv_lines
