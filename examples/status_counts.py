"""Count the requests in an Apache or nginx access log by their HTTP status.

peermr run examples/status_counts.py examples/data/access.log
"""

import re

import peermr

REQUEST = re.compile(
    r'(?P<client>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "(?:[^"\\]|\\.)*" (?P<status>\d{3}) '
)


def mapper(offset, line):
    if request := REQUEST.match(line):
        yield int(request["status"]), 1
    else:
        peermr.count("lines that are no request")


def reducer(status, counts):
    yield status, sum(counts)


combiner = reducer
