"""Weigh each word in each file: its share of the file, times log(files / files that hold it).

peermr run examples/tfidf.py examples/data/text
"""

import math
import os
from collections import Counter

from wordcount import find_words

import peermr

INPUT_FORMAT = "files"
OUTPUT_FORMAT = "csv"


def term_frequencies(path, text):
    peermr.count("files")
    counts = Counter(find_words(text.lower()))
    total = counts.total()
    for word, count in counts.items():
        yield word, (os.path.basename(path), count / total)


def weigh(word, frequencies):
    frequencies = list(frequencies)
    # A counter's total is known from the next step on.
    rarity = math.log(peermr.task().counters["files"] / len(frequencies))
    for name, frequency in frequencies:
        yield None, {"word": word, "file": name, "tfidf": frequency * rarity}


STEPS = [peermr.Step(mapper=term_frequencies), peermr.Step(reducer=weigh)]
