from collections import Counter


def batch_mapper(offsets, lines):
    return Counter(" ".join(lines).split()).items()


def reducer(word, counts):
    yield word, sum(counts)


combiner = reducer
