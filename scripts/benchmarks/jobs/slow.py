import time


def mapper(offset, line):
    time.sleep(float(line))
    yield offset, line
