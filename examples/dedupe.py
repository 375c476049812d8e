"""Keep the first JSON record with each id, and write gzipped JSONL back.

peermr run examples/dedupe.py examples/data/events.jsonl -o unique-events --overwrite
"""

import peermr

INPUT_FORMAT = OUTPUT_FORMAT = "jsonl"
OUTPUT_COMPRESSION = "gz"
FIELD = peermr.task().params.get("field", "id")


def mapper(offset, record):
    yield record[FIELD], record


def reducer(key, records):
    yield None, next(records)  # values arrive in input order
    peermr.count("duplicates", sum(1 for _ in records))
