"""Count each word. A word is a maximal run of letters, and its case is kept.

peermr run examples/wordcount.py examples/data/text
"""

import re

find_words = re.compile(r"[^\W\d_]+").findall


def mapper(offset, line):
    for word in find_words(line):
        yield word, 1


def reducer(word, counts):
    yield word, sum(counts)


combiner = reducer  # right for sums; not for means or medians
