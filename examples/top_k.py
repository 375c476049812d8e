"""The k most frequent words, most frequent first.

peermr run examples/top_k.py examples/data/text --param k=5
"""

import heapq

import wordcount

import peermr

K = int(peermr.task().params.get("k", 10))


def under_one_key(word, count):
    yield "top", (-count, word)  # ties go by the word


def keep_top(key, entries):
    for entry in heapq.nsmallest(K, entries):
        yield key, entry


def write_top(key, entries):
    for negated_count, word in heapq.nsmallest(K, entries):
        yield word, -negated_count


STEPS = [
    peermr.Step(mapper=wordcount.mapper, combiner=wordcount.combiner, reducer=wordcount.reducer),
    # The combiner lets only each map's own top k travel to the one reducer.
    peermr.Step(mapper=under_one_key, combiner=keep_top, reducer=write_top, reducers=1),
]
