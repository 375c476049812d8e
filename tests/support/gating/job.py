"""A word count with a gate in each task, after its last record. Or else a random shuffle."""

import random

import gates

import peermr

params = peermr.task().params


def mapper(offset, line):
    peermr.count("lines")
    if "random" in params:
        yield random.SystemRandom().random(), line
    else:
        yield from ((word, 1) for word in line.split())


def reducer(key, values):
    peermr.count("keys")
    if "random" in params:
        yield from ((None, line) for line in values)
    else:
        yield key, sum(values)


def mapper_final():
    gates.reach(params["gates"], f"map-{peermr.task().index}", "map")


def reducer_final():
    gates.reach(params["gates"], f"reduce-{peermr.task().index}", "reduce")
