"""Cut each client's requests into sessions, which end after 30 idle minutes.

peermr run examples/sessions.py examples/data/access.log
"""

from datetime import datetime, timedelta

from status_counts import REQUEST

import peermr

IDLE = timedelta(minutes=30)
SORT_VALUES = True  # each client's times arrive ascending, however many there are
OUTPUT_FORMAT = "csv"


def mapper(offset, line):
    if request := REQUEST.match(line):
        yield request["client"], datetime.strptime(request["time"], "%d/%b/%Y:%H:%M:%S %z")
    else:
        peermr.count("lines that are no request")


def reducer(client, times):
    start = end = next(times)
    requests = 1
    for time in times:
        if time - end > IDLE:
            yield None, {"client": client, "start": start, "end": end, "requests": requests}
            start, requests = time, 0
        end = time
        requests += 1
    yield None, {"client": client, "start": start, "end": end, "requests": requests}
