"""For each word, the number of files that hold it, and their names.

peermr run examples/inverted_index.py examples/data/text
"""

import os

from wordcount import find_words  # local imports travel with the job

import peermr


def mapper(offset, line):
    path = peermr.task().input_path
    for word in find_words(line):
        yield word, path


def combiner(word, paths):
    for path in dict.fromkeys(paths):
        yield word, path


def reducer(word, paths):
    names = [os.path.basename(path) for path in dict.fromkeys(paths)]
    yield word, f"{len(names)} {','.join(names)}"
