"""Clean a corpus: set short texts aside, drop near-duplicates, and shuffle the rest by language.

peermr run examples/corpus.py examples/data/corpus.jsonl.gz -o corpus
"""

import hashlib
import re
import struct

import peermr

INPUT_FORMAT = "jsonl"
OUTPUT_FORMAT = "parquet"
MIN_WORDS = 10
# Two texts agree in some band with chance 1 - (1 - s**ROWS)**BANDS, where s is the share of their
# three-word runs that they have in common: 3% at s = 0.5, and 99% at s = 0.9.
BANDS = ROWS = 8


def min_hashes(words):
    runs = {" ".join(words[start : start + 3]) for start in range(len(words) - 2)}
    digests = (hashlib.shake_128(run.encode()).digest(4 * BANDS * ROWS) for run in runs)
    hashes = [struct.unpack(f"<{BANDS * ROWS}I", digest) for digest in digests]
    return tuple(map(min, zip(*hashes, strict=True)))


def sign(offset, document):
    words = re.findall(r"\w+", document["text"].lower())
    if len(words) < MIN_WORDS:
        peermr.emit("_rejects", None, document)
        return
    digest = hashlib.sha256(document["text"].encode()).digest()[:16]
    yield ("text", digest), document
    signature = min_hashes(words)
    for band in range(BANDS):
        yield ("band", band, signature[band * ROWS : (band + 1) * ROWS]), digest


def mark_duplicates(key, values):
    """Values come in input order, so the earliest of similar texts is the one that stays."""
    first = next(values)
    if key[0] == "text":
        peermr.count("exact duplicates", sum(1 for _ in values))
        yield key[1], first
    else:
        yield from ((digest, None) for digest in values if digest != first)


def keep_unmarked(digest, values):
    """Keys come in ascending order, and to sort by a digest is to shuffle."""
    document, *marks = sorted(values, key=lambda value: value is None)
    if marks:
        peermr.count("near-duplicates")
    else:
        peermr.emit(f"lang={document.pop('lang')}", None, document)


STEPS = [peermr.Step(mapper=sign, reducer=mark_duplicates), peermr.Step(reducer=keep_unmarked)]
