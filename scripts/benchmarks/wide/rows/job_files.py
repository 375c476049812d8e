"""What a job file can ask for: its functions, settings, keys and values."""

from scripts.benchmarks.wide import data
from scripts.benchmarks.wide.rivals import BY_HAND, loop, pool, timing
from scripts.benchmarks.wide.row import job_rows

SIZES = (1_000, 1_000_000)

WORDCOUNT = """
def mapper(offset, line):
    for word in line.split():
        yield word, 1

def reducer(word, counts):
    yield word, sum(counts)

combiner = reducer
"""
COUNTER = timing(
    """
    counts = Counter(open(SOURCE).read().split())
    write_lines(f"{word}\\t{count}" for word, count in counts.items())
    """,
    "from collections import Counter",
)
BATCHES = """
from collections import Counter

def batch_mapper(offsets, lines):
    return Counter(" ".join(lines).split()).items()

def reducer(word, counts):
    yield word, sum(counts)

combiner = reducer
"""
NO_REDUCER = """
def mapper(offset, line):
    yield None, line.upper()
"""
COUNTING = """
import peermr

def mapper(offset, line):
    peermr.count("lines")
    peermr.count("letters", len(line))
    if peermr.task().input_path and line.startswith("e"):
        yield None, line
"""
COUNTING_BY_HAND = timing(
    """
    counts, kept = Counter(), []
    for line in by_hand.lines():
        counts["lines"] += 1
        counts["letters"] += len(line)
        if line.startswith("e"):
            kept.append(line)
    write_lines(kept)
    """,
    "import by_hand\nfrom collections import Counter",
)
TOTAL_ORDER = """
TOTAL_ORDER = True

def mapper(offset, line):
    sensor, second, _ = line.split()
    yield int(second), sensor

def reducer(second, sensors):
    for sensor in sensors:
        yield second, sensor
"""
SORT_VALUES = """
SORT_VALUES = True

def mapper(offset, line):
    sensor, second, value = line.split()
    yield sensor, (int(second), float(value))

def reducer(sensor, readings):
    last = rises = 0
    for _, value in readings:
        rises, last = rises + (value > last), value
    yield sensor, rises
"""
SORTING_VALUES = "reducer = job.reducer\njob.reducer = lambda k, v: reducer(k, sorted(v))"
MEANS = """
def mapper(offset, line):
    sensor, _, value = line.split()
    yield sensor, (1, float(value))

def combiner(sensor, pairs):
    count = total = 0
    for more, value in pairs:
        count, total = count + more, total + value
    yield sensor, (count, total)

def reducer(sensor, pairs):
    ((_, (count, total)),) = combiner(sensor, pairs)
    yield sensor, total / count
"""
PARTITIONER = """
def mapper(offset, line):
    sensor, second, _ = line.split()
    yield (sensor, int(second) % 100), 1

def partitioner(key, reducers):
    return int(key[0][1:]) % reducers

def reducer(key, ones):
    yield f"{key[0]} {key[1]}", sum(ones)
"""
EVERY_LINE = """
def mapper(offset, line):
    sensor, second, value = line.split()
    yield sensor, 1000 // int(float(value))

def reducer(sensor, shares):
    yield sensor, max(shares)
"""
SKIPPING = """
mapper = job.mapper
def careful(offset, line):
    try:
        return list(mapper(offset, line))
    except ZeroDivisionError:
        return []
job.mapper = careful
"""
HOOKS = """
from collections import Counter

counts = Counter()

def mapper(offset, line):
    counts.update(line.split())

def mapper_final():
    yield from counts.items()

def reducer(word, counts):
    yield word, sum(counts)
"""
STEPS = """
import peermr

def first(offset, line):
    yield len(line) % 500, 1

def later(key, value):
    yield key % 500, value

def total(key, values):
    yield key + 1, sum(values)

STEPS = [peermr.Step(mapper=mapper, reducer=total) for mapper in [first] + [later] * 99]
"""
STEPS_BY_HAND = timing(
    """
    pairs = [(len(line), 1) for line in by_hand.lines()]
    for _ in range(100):
        groups = defaultdict(list)
        for key, value in pairs:
            groups[key % 500].append(value)
        pairs = [(key + 1, sum(values)) for key, values in groups.items()]
    write_lines(f"{key}\\t{value}" for key, value in pairs)
    """,
    "import by_hand\nfrom collections import defaultdict",
)
SLOW = """
import time

def mapper(offset, line):
    time.sleep(0.016)
    yield None, line
"""


def values_rows(name: str, imports: str, value: str, total: str) -> list:
    job = f"""{imports}

def mapper(offset, line):
    sensor, second, value = line.split()
    yield sensor, {value}

def reducer(sensor, values):
    yield sensor, {total}
"""
    return job_rows(name, job, data.readings, (300_000,), BY_HAND)


NUMPY = "import numpy as np"
READING = """from dataclasses import dataclass

@dataclass
class Reading:
    second: int
    value: float"""

ROWS = [
    *job_rows("word count", WORDCOUNT, data.text, SIZES, BY_HAND),
    *job_rows("batch_mapper", BATCHES, data.text, SIZES, {"Counter": COUNTER}),
    *job_rows("mapper_final", HOOKS, data.text, SIZES, {"Counter": COUNTER}),
    *job_rows("no reducer", NO_REDUCER, data.text, SIZES, BY_HAND),
    *job_rows("count and task", COUNTING, data.text, SIZES, {"a loop": COUNTING_BY_HAND}),
    *job_rows("TOTAL_ORDER", TOTAL_ORDER, data.readings, SIZES, BY_HAND),
    *job_rows("SORT_VALUES", SORT_VALUES, data.readings, SIZES, loop(imports=SORTING_VALUES)),
    *job_rows("a combiner of floats", MEANS, data.readings, SIZES, BY_HAND),
    *job_rows("partitioner", PARTITIONER, data.readings, SIZES, BY_HAND),
    *job_rows(
        "skipped records",
        EVERY_LINE,
        data.readings,
        SIZES,
        loop(imports=SKIPPING),
        skip_bad_records=10_000,
    ),
    *job_rows("100 steps", STEPS, data.text, (1_000,), {"a loop": STEPS_BY_HAND}),
    *job_rows("a slow mapper", SLOW, data.text, (4_000,), pool(64), slots=64),
    *values_rows("np.float64 values", NUMPY, "np.float64(value)", "float(sum(values))"),
    *values_rows("vectors of 16", NUMPY, "np.full(16, float(value))", "float(sum(values)[0])"),
    *values_rows("dict values", "", "{'at': second, 'v': value}", "max(v['v'] for v in values)"),
    *values_rows("set values", "", "{second[-1], value}", "len(set().union(*values))"),
    *values_rows(
        "dataclass values",
        READING,
        "Reading(int(second), float(value))",
        "max(each.value for each in values)",
    ),
]
