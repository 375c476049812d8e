"""Sort lines, keeping repeats. The parts, joined in order, are one sorted file.

peermr run examples/sort.py examples/data/access.log -r 2
"""

TOTAL_ORDER = True


def mapper(offset, line):
    yield line, None


def reducer(line, repeats):
    for _ in repeats:
        yield line, None
