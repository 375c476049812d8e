"""How likely is a shared birthday in groups of several sizes? A simulation with no input file.

peermr run examples/monte_carlo.py --range 100
"""

import math
import random

SIZES = (10, 23, 40, 60)
TRIALS = 100  # for each size, in each record of the range
OUTPUT_FORMAT = "csv"


def mapper(number, _):
    # A generator for each record gives the same result however the range is cut into tasks.
    birthdays = random.Random(number)
    for size in SIZES:
        groups = (birthdays.choices(range(365), k=size) for _ in range(TRIALS))
        yield size, sum(len(set(group)) < size for group in groups)


def reducer(size, hit_counts):
    hits = trials = 0
    for count in hit_counts:
        hits += count
        trials += TRIALS
    chance = hits / trials
    error = math.sqrt(chance * (1 - chance) / trials)
    yield None, {"size": size, "trials": trials, "chance": chance, "error": round(error, 5)}
